"""Compiled programs, and how a call of given shapes runs one."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from shape_poly._algebra.expression import Sizes, evaluate
from shape_poly._bucketing.padding import Shape, resize_buffers
from shape_poly._masking.cases import Traced
from shape_poly._masking.program import MaskedProgram
from shape_poly._masking.sizes import Bucket


class Compiled:
    """A traced function for one bucket, or for the sizes that it was traced at.

    It takes the arrays that the function closes over as arguments, since XLA is slow to compile
    large constants and would keep a copy in each program.
    """

    def __init__(
        self, traced: Traced, bucket: Bucket | None, donated: Sequence[int], name: str
    ) -> None:
        self.traced, self.bucket, self.donated = traced, bucket, donated
        self._constants = traced.constants
        count = len(traced.constants)
        if bucket is None:
            run: Callable[..., Any] = lambda _, *arrays: jaxpr_as_fun(traced.jaxpr)(*arrays)  # noqa: E731
        else:
            self.program = program = MaskedProgram(
                traced.jaxpr, bucket, [False] * len(traced.jaxpr.out_avals)
            )
            may_branch = jax.default_backend() == "cpu"

            def run(sizes: Any, *arrays: Any) -> list[Any]:
                return program(None, [*sizes], arrays, may_branch=may_branch)

        run.__name__ = name
        self.jitted = jax.jit(run, donate_argnums=[1 + count + i for i in donated])

    def __call__(self, sizes: Any, arrays: Sequence[Any]) -> list[Any]:
        return self.jitted(sizes, *self._constants, *arrays)

    def compile(self, sizes: Any, arrays: Sequence[Any]) -> Any:
        return self.jitted.lower(sizes, *self._constants, *arrays).compile()


@dataclasses.dataclass
class Plan:
    """What to do with arguments of one set of types.

    Attributes:
        sizes: The values of the bucket's variables.
        varying: The positions of the arguments whose sizes vary.
        padded: The buffer of each argument that is smaller than that.
        cut: The true shape of each result that is smaller than its buffer.
        elements: How many the varying arguments have, without their padding and with it.
    """

    compiled: Compiled
    sizes: np.ndarray | None = None
    varying: Sequence[int] = ()
    shardings: Sequence[Any] = ()
    padded: Mapping[int, Shape] = dataclasses.field(default_factory=dict)
    cut: Mapping[int, Shape] = dataclasses.field(default_factory=dict)
    elements: tuple[int, int] = (0, 0)
    consumed: Sequence[int] = ()  # donated arguments whose padded copies are donated instead

    @classmethod
    def within_bucket(cls, compiled: Compiled, sizes: Sizes, leaves: Sequence[Any]) -> "Plan":
        traced, program = compiled.traced, compiled.program
        avals = traced.jaxpr.in_avals[len(traced.constants) :]
        varying = [i for i, a in enumerate(avals) if any(map(jax.export.is_symbolic_dim, a.shape))]
        buffers = {i: program.buffer_of(avals[i]) for i in varying}
        shapes = [tuple(evaluate(n, sizes) for n in shape) for shape in traced.result_shapes()]
        results = list(zip(shapes, traced.jaxpr.out_avals, strict=True))
        kinds = {(shape, aval.dtype) for shape, aval in results}
        padded = {i: shape for i, shape in buffers.items() if shape != leaves[i].shape}
        return cls(
            compiled,
            np.array(
                [sizes[name] for name in program.bucket.names], jax.dtypes.canonicalize_dtype(int)
            ),
            varying,
            shardings_of(leaves, varying),
            padded,
            {
                i: shape
                for i, (shape, aval) in enumerate(results)
                if shape != program.buffer_of(aval)
            },
            (
                sum(math.prod(leaves[i].shape) for i in varying),
                sum(map(math.prod, buffers.values())),
            ),
            [
                i
                for i in compiled.donated
                if i in padded and (leaves[i].shape, avals[i].dtype) in kinds
            ],
        )

    def __call__(self, leaves: Sequence[Any]) -> Any:
        results = self.compiled(self.sizes, self.arguments(leaves))
        for i in self.consumed:
            if isinstance(leaves[i], jax.Array):
                leaves[i].delete()
        return self.compiled.traced.structure.unflatten(resize_buffers(results, self.cut))

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return resize_buffers(leaves, self.padded, for_a_call=True)


def shardings_of(leaves: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """The shardings of those of some arrays that are divided between devices."""
    found = (getattr(leaves[i], "sharding", None) for i in positions)
    return [
        None if sharding is None or sharding.is_fully_replicated else sharding for sharding in found
    ]
