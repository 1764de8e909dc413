"""The primitives of `average`, each with its lowerings and its masking rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxdist._arithmetic.average import cpu, cuda, default, padded, quotient
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.lowering import LinearOp, Lowerings, Op


def _after_clearing(
    fn: Callable[..., Pair], lengths: jax.Array, *xs: jax.Array, axes: Axes
) -> Pair:
    return fn(*(default.cleared(x, lengths, axes) for x in xs), axes=axes)


def _on_cpu(lengths: jax.Array, *factors: jax.Array, **options: Any) -> Pair:
    return cpu.sum_of_products(*factors, lengths=lengths, **options)


# Takes the true lengths, then padded factors. Only the masking rule below binds it.
_sum_of_products_within = Op(
    "sum_of_products_within",
    Lowerings(
        partial(_after_clearing, default.sum_of_products),
        cpu=_on_cpu,
        cuda=partial(_after_clearing, cuda.sum_of_products),
        one_cpu=partial(_on_cpu, one_device=True),
    ),
    multiple_results=True,
)

sum_of_products = Op(
    "sum_of_products",
    Lowerings(
        default.sum_of_products,
        cpu=cpu.sum_of_products,
        cuda=cuda.sum_of_products,
        one_cpu=partial(cpu.sum_of_products, one_device=True),
    ),
    multiple_results=True,
)
sum_of_products.when_padded(partial(padded.sum_of_products, _sum_of_products_within))

# A primitive, because JAX cannot see that work on mantissas and exponents is linear.
weighted_mean = LinearOp(
    "weighted_mean",
    Lowerings(partial(quotient.mean, sum_of_products)),
    Lowerings(quotient.mean_transposed),
    shares_first=(False, False),
)
