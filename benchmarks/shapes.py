"""Rows for size questions, conv and export."""

import functools
import itertools
import re

import jax
import numpy as np
from jax import lax
from jax.core import max_dim

import jaxdist
import shape_poly
from benchmarks.workload import Contest, Jitted, Plain, Workload

SERIAL = itertools.count()


def residual_block(scale: int, stride: int) -> Contest:
    rng = np.random.default_rng(0)
    width = 64 * stride
    shapes = [(8 * scale, 56, 56, 64), (3, 3, 64, width), (3, 3, width, width), (1, 1, 64, width)]
    args = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def block(conv, x, first, second, projection):
        conv = functools.partial(conv, padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        y = conv(jax.nn.relu(conv(x, first, (stride, stride))), second, (1, 1))
        return jax.nn.relu(y + (x if stride == 1 else conv(x, projection, (stride, stride))))

    theirs = Jitted(functools.partial(block, lax.conv_general_dilated), args)
    return Contest(Jitted(functools.partial(block, jaxdist.conv), args), {"lax": lambda: theirs})


def size_question(scale: int) -> Contest:
    """One `decide` a call. Each round's variables are new, so that no answer comes from a cache."""

    def claims():
        for index in SERIAL:
            h, w = jax.export.symbolic_shape(f"h{index}, w{index}")
            (m,) = jax.export.symbolic_shape(f"m{index}", constraints=[f"mod(m{index}, 16) == 0"])
            yield 2 * (h // 2) + h % 2, "==", h
            yield h // 2 // 2, "==", h // 4
            yield (h + 1) // 2, "==", -(-h // 2)
            yield max_dim(h, w), "==", max_dim(w, h)
            yield h * w, ">=", h
            yield h // 2 + (h + 1) // 2, "==", h
            yield m // 2 // 2 // 2 // 2 * 16, "==", m
            yield 2 * (h // 2), "==", h
            yield ((h - 5) // 2) ** 2, ">=", 1

    questions = claims()
    return Contest(Plain(lambda: shape_poly.decide(*next(questions))), {})


def export_time(name: str, scale: int) -> Contest:
    """Export for every size against lowering at one, both from cold caches."""
    from examples.models import CASES  # Flax is slow to import.

    case = CASES[name]
    variables = jax.eval_shape(case.model.init, jax.random.key(0), case.example)

    def export():
        jax.clear_caches()
        # New names for the variables leave shape_poly's caches cold too.
        rename = functools.partial(re.sub, r"\b[bhwt]\b", rf"\g<0>{next(SERIAL)}")
        constraints = map(rename, case.constraints)
        exporter = shape_poly.export(
            case.model.apply, None, rename(case.spec), constraints=constraints
        )
        return exporter(variables, case.example)

    def lower():
        jax.clear_caches()
        return jax.jit(case.model.apply).lower(variables, case.example)

    def check(exported, lowered):
        assert (
            jax.eval_shape(exported.call, variables, case.example).shape == lowered.out_info.shape
        )

    return Contest(Plain(export), {"lowering": lambda: Plain(lower)}, check)


MODELS = [
    "ResNet-18",
    "ResNet of eight strided stages",
    "U-Net",
    "U-Net that resizes",
    "vision transformer",
    "causal transformer",
    "audio encoder",
]

WORKLOADS = [
    *(
        Workload(
            "conv",
            f"ResNet block, 8 × 56² × 64, stride {stride}",
            functools.partial(residual_block, stride=stride),
            {"lax": 0.9},
        )
        for stride in (1, 2)
    ),
    Workload("size question", "decide, mean over nine claims", size_question, {}, grows=False),
    *(
        Workload(
            "export time", name, functools.partial(export_time, name), {"lowering": 1 / 3}, False
        )
        for name in MODELS
    ),
]
