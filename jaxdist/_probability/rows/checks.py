"""Checking a user's rows of weights or logits."""

import jax
import numpy as np

import shape_poly
from jaxdist._core.checks import as_array, known_true
from jaxdist._core.dtypes import floating_dtype, is_floating
from jaxdist._probability.rows.normalized import Normalized, Rows
from jaxdist._probability.rows.rowwise import rowwise


def as_rows(function: str, name: str, value: object, from_logits: bool) -> Rows:
    entries = as_array(function, name, value)
    if entries.ndim == 0 or not shape_poly.decide(entries.shape[-1], ">=", 1):
        raise ValueError(
            f"{function}: `{name}` has shape {entries.shape}. "
            "Pass an array whose last axis lists at least one class."
        )
    if not is_floating(entries.dtype):
        entries = entries.astype(floating_dtype(entries))
    return Rows(entries, from_logits)


def require_good_values(function: str, name: str, rows: Rows) -> None:
    if isinstance(rows.entries, jax.core.Tracer) or not known_true(_any_bad(rows)):
        return
    _, place = first_true(_bad(rows))
    fault, remedy = (
        ("NaN or +inf, or is all -inf", "finite logits, with -inf to mask some classes")
        if rows.from_logits
        else (
            "a negative, NaN or infinite entry, or is all zero",
            "finite, non-negative values with a positive sum",
        )
    )
    raise ValueError(f"{function}: `{name}{place}` holds {fault}. Pass {remedy}.")


def first_true(flags: jax.Array) -> tuple[tuple[int, ...], str]:
    """Return the index of the first true flag, and that index as a message writes it."""
    index = tuple(np.argwhere(jax.device_get(flags))[0].tolist())
    return index, f"[{', '.join(map(str, index))}]" if index else ""


@rowwise()
def _bad(rows: Normalized) -> jax.Array:
    return ~rows.good


@jax.jit
def _any_bad(rows: Rows) -> jax.Array:
    return _bad(rows).any()
