"""The table of optional hooks, for functions that JAX refuses to run at symbolic sizes.

Each is made by a function, so that a JAX that has moved one part costs only that hook. Without it
JAX raises its own error, and the refusal names the function. The same happens if JAX stops calling
the part. A shim that computes values in its own way is compared with JAX by `agreement.py`.
"""

import builtins
import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, mlir

from shape_poly._tracing import operators
from shape_poly._tracing.patching import Hook, module_beside
from shape_poly._tracing.shims import derivatives, transforms
from shape_poly._tracing.shims import replacements as ours

_numpy, _indexing = partial(module_beside, jnp.pad), partial(module_beside, jnp.take)
_search = partial(module_beside, jnp.pad, "hijax")
_windows = partial(module_beside, lax.reduce_window)
# The conv primitive takes symbolic padding, but `lax.conv_general_dilated` calls `operator.index`
# on it. That module gets this copy of `operator`, in which `index` can be wrapped.
CONV_OPERATOR = types.SimpleNamespace(**vars(operator))


def _derivative(primitive: Any, shim: Callable[..., Any]) -> Hook:
    reason = "JAX's derivative halves the axis in Python"
    return Hook(ad.primitive_jvps, primitive, shim, reason)


def _associative_scan(module: Any) -> Hook:
    reason = "JAX halves the axis in Python"
    return Hook(module, "associative_scan", transforms.associative_scan, reason)


def _scan_lowering() -> Hook:
    rules = {"rule": module_beside(mlir.lower_fun)._lowerings[lax.scan_p].rule}
    mlir.register_lowering(lax.scan_p, lambda *args, **params: rules["rule"](*args, **params))
    return Hook(rules, "rule", ours.lower_scan, "JAX unrolls the last steps in Python")


HOOKS: list[Callable[[], Hook]] = [
    lambda: Hook(
        module_beside(jax.typeof), "concrete_or_error", operators.concrete_value,
        "JAX converts many arguments to Python's numbers there",
    ),
    lambda: Hook(
        _numpy(), "_arange", ours.arange,
        "JAX takes no float beside a symbolic size",
    ),
    lambda: Hook(
        CONV_OPERATOR, "index", ours.conv_padding,
        "JAX wants constant padding, which the gradient of a strided conv does not have",
    ),
    lambda: Hook(
        _indexing(), "eliminate_deprecated_list_indexing", ours.index_tuple,
        "JAX takes no size as an index",
    ),
    lambda: Hook(
        _indexing(), "rewriting_take", ours.take,
        "a slice with a step is a gather, which cannot read an empty axis",
    ),
    lambda: Hook(
        _numpy(), "len", ours.length,
        "`convolve`, `correlate` and `interp` call `len` on an array",
        default=builtins.len,
    ),
    lambda: Hook(
        module_beside(lax.scan), "_infer_scan_length", ours.scan_length,
        "`scan` calls `int` on its length",
    ),
    lambda: Hook(
        _numpy(), "_pad_wrap", ours.pad_wrap,
        "JAX counts the copies in Python",
    ),
    lambda: Hook(
        _numpy(), "_pad_symmetric_or_reflect", ours.pad_mirror,
        "JAX reflects once only, so the axis must be longer than the padding",
    ),
    lambda: Hook(
        _numpy(), "_split", ours.split,
        "`array_split` counts the longer parts in Python",
    ),
    lambda: Hook(
        _numpy(), "_squeeze", ours.squeeze,
        "JAX refuses to find the axes itself",
    ),
    lambda: Hook(
        _search(), "_searchsorted_scan_impl", ours.binary_search,
        "`searchsorted` counts its steps in Python",
    ),
    lambda: Hook(
        _search(), "len", ours.length,
        "`searchsorted` by sorting calls `len` on an array",
        default=builtins.len,
    ),
    lambda: Hook(
        _windows(), "_select_and_scatter_add", derivatives.pooling_gradient,
        "on a TPU, the gradient of a max pooling wants constant padding",
    ),
    lambda: Hook(
        lax.fft_p, "bind", transforms.fft,
        "XLA needs a fixed length",
        default=lax.fft_p.bind,
    ),
    lambda: Hook(
        module_beside(lax.add), "_const", ours.constant,
        "JAX makes many a scalar from a size with NumPy",
    ),
    lambda: Hook(
        (composite := module_beside(lax.add).composite_p), "bind", ours.composite,
        "its lowering forgets to pass the sizes on",
        default=composite.bind,
    ),
    lambda: Hook(
        module_beside(jax.random.permutation), "_shuffle", ours.shuffle,
        "JAX refuses a symbolic size",
    ),
    lambda: Hook(
        _numpy(), "_ensure_index_tuple", ours.sizes_as_tuple,
        "`resize` wants a shape of ints",
    ),
    lambda: _associative_scan(module_beside(lax.scan)),
    lambda: Hook(
        module_beside(jax.image.resize), "_resize", ours.resize_image,
        "each axis whose size may stay would be a case",
    ),
    lambda: Hook(
        lax.bitcast_convert_type_p, "bind", ours.bitcast,
        "XLA cannot work out the shape of a cast to another width",
        default=lax.bitcast_convert_type_p.bind,
    ),
    lambda: Hook(
        module_beside(jax.nn.dot_product_attention), "range", ours.positions,
        "a local window's mask is made from a `range`",
        default=builtins.range,
    ),
    lambda: _associative_scan(lax),
    _scan_lowering,
    lambda: _derivative(lax.reduce_prod_p, derivatives.product_jvp),
    lambda: _derivative(lax.cumprod_p, partial(derivatives.cumulative_jvp, lax.mul)),
    lambda: _derivative(
        lax.cumlogsumexp_p, partial(derivatives.cumulative_jvp, jnp.logaddexp)
    ),
]  # fmt: skip
