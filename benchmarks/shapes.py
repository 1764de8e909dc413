"""Rows for size questions, conv and export."""

import functools
import statistics
import sys
import time

import jax
import numpy as np
from jax import lax

import jaxdist
import shape_poly
from benchmarks.workload import Contest, Jitted, Plain, SelfTimed, Workload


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


def forget_answers() -> None:
    """Empty shape_poly's bounded caches. The others hold what is set up once, such as z3."""
    modules = [module for name, module in sys.modules.items() if name.startswith("shape_poly.")]
    for module in modules:
        for value in vars(module).values():
            if hasattr(value, "cache_info") and value.cache_info().maxsize:
                value.cache_clear()


def size_question(scale: int) -> Contest:
    """The median over the tests' claims of one `decide`, each from cold caches."""
    from tests.shapes.claims import FALSE_CLAIMS, TRUE_CLAIMS

    def seconds(claim) -> float:
        forget_answers()
        start = time.perf_counter()
        shape_poly.decide(*claim)
        return time.perf_counter() - start

    claims = TRUE_CLAIMS + [claim for claim, *_ in FALSE_CLAIMS]
    return Contest(SelfTimed(lambda: statistics.median(map(seconds, claims))), {})


def export_time(name: str, scale: int) -> Contest:
    """A program of one case against lowering at one size, both from cold caches."""
    from examples.models import CASES  # Flax is slow to import.

    case = CASES[name]
    variables = jax.eval_shape(case.model.init, jax.random.key(0), case.example)

    def export():
        jax.clear_caches()
        forget_answers()
        exporter = shape_poly.export_program(
            case.model.apply, None, case.spec, constraints=case.constraints
        )
        return exporter(variables, case.example)

    def lower():
        jax.clear_caches()
        return jax.jit(case.model.apply).lower(variables, case.example)

    def check(program, lowered):
        assert len(program.cases) == 1
        assert jax.eval_shape(program, variables, case.example).shape == lowered.out_info.shape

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
    Workload(
        "size question",
        "decide, median over the tests' claims",
        size_question,
        {},
        grows=False,
        most_seconds=2e-3,
    ),
    *(
        Workload(
            "export time", name, functools.partial(export_time, name), {"lowering": 1 / 3}, False
        )
        for name in MODELS
    ),
]
