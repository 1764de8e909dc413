"""Factorisations, solves and transforms. A matrix is padded so that its junk is a block apart."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._masking.interpreter import NoRuleError, Step, rule
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import Extent, buffer, varies


def _with_identity(x: Padded) -> Any:
    rows, columns = (lax.broadcasted_iota(np.int32, x.array.shape, x.ndim - i) for i in (2, 1))
    return lax.select(x.valid(), x.array, (rows == columns).astype(x.dtype))


@rule(
    *("cholesky", "triangular_solve", "cholesky_update"),
    keeps=["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"],
)
def _needs_full_rank(step: Step, matrix: Padded, *others: Padded) -> Any:
    return step.bind(_with_identity(matrix), *(x.filled(0) for x in others))


@rule(
    *("lu", "qr", "geqrf", "geqp3", "householder_product", "ormqr", "hessenberg", "tridiagonal"),
    "symmetric_product",
    keeps="pivoting full_matrices use_magma left transpose lower alpha beta".split(),
)
def _skips_zeros(step: Step, *operands: Padded) -> Any:
    """Rows and columns of zeros are never pivots, and their reflections are the identity."""
    return step.bind(*(x.filled(0) for x in operands))


@rule("lu_pivots_to_permutation")
def _permutation(step: Step, pivots: Padded, *, permutation_size: Extent) -> Any:
    in_place = lax.broadcasted_iota(pivots.dtype, pivots.array.shape, pivots.ndim - 1)
    swaps = lax.select(pivots.valid(), pivots.array, in_place)
    return step.bind(swaps, permutation_size=buffer(permutation_size))


@rule("tridiagonal_solve", keeps=["perturb_singular"])
def _tridiagonal_solve(
    step: Step, below: Padded, diagonal: Padded, above: Padded, b: Padded
) -> Any:
    upper = above.filled(0)
    if varies(length := above.shape[-1]):  # Its last element lies outside the true matrix.
        inside = step.frame.valid([*above.shape[:-1], length - 1], [above.ndim - 1], upper.shape)
        upper = jnp.where(inside, upper, 0)
    return step.bind(below.filled(0), diagonal.filled(1), upper, b.filled(0))


@rule(
    *("eig", "eigh", "schur", "svd"),
    keeps="""
        compute_left_eigenvectors compute_right_eigenvectors enable_eigvec_derivs implementation
        lower sort_eigenvalues subset_by_index algorithm compute_schur_vectors sort_eig_vals
        select_callable full_matrices
    """.split(),
)
def _spectrum(step: Step, x: Padded, *, compute_uv: bool = True) -> Any:
    if compute_uv and varies(*x.shape[-2:]):
        raise NoRuleError("padding a matrix would change the signs or the order of its vectors")
    return step.bind(x.filled(0))


@rule("fft", keeps=["fft_type"])
def _fft(step: Step, x: Padded, *, fft_lengths: Any) -> Any:
    if varies(*fft_lengths):
        raise NoRuleError("each length has a transform of its own")
    return step.bind(x.filled(0))  # A library may transform two real rows as one complex row.
