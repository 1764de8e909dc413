"""The table of every part of JAX that export wraps."""

import builtins
import functools
import operator
import threading
import types
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim, min_dim
from jax.export import symbolic_shape
from jax.extend.core import primitives
from jax.interpreters import ad, mlir, partial_eval

from shape_poly._tracing import arithmetic, operators, probes, shims, tracing, weights
from shape_poly._tracing.dims import SymbolicDim, UnsupportedJaxError
from shape_poly._tracing.patching import Hook, module_beside
from shape_poly._tracing.probes import asks, settles, traced

_LOCK = threading.RLock()
# The conv primitive takes symbolic padding, but `lax.conv_general_dilated` calls `operator.index`
# on it. That module gets this copy of `operator`, in which `index` can be wrapped.
_CONV_OPERATOR = types.SimpleNamespace(**vars(operator))


def _sizes() -> list[Hook]:
    """The operators of a symbolic size, and comparisons of shapes."""
    on_size, op = partial(Hook, SymbolicDim), operators
    incomplete = "JAX's bounds are incomplete, slow and sometimes wrong"
    unequal = "JAX answers an open question with False, and the wrong branch is exported"
    spelling = "equal sizes would be spelled differently, and grow long"
    no_integer = "Python cannot use a size as an integer"
    missing = "JAX does not have it"
    orders = {"__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}
    return [
        *(
            on_size(name, partial(op.order, sign), incomplete, asks(getattr(operator, name)))
            for name, sign in orders.items()
        ),
        *(
            on_size(prefix + name, partial(op.clamp, name), incomplete, probes.clamps(fn, prefix))
            for name, fn in {"max": max_dim, "min": min_dim}.items()
            for prefix in ("", "r")
        ),
        on_size("__eq__", op.equal, unequal, probes.jax_is_told_unequal),
        on_size("__ne__", op.unequal, unequal, asks(probes.unequal)),
        on_size("__bool__", op.truth, unequal, asks(probes.truth), default=None),
        on_size("__hash__", op.hash_of, "a set would not compare", asks(probes.in_a_set)),
        on_size("__int__", op.as_int, no_integer, asks(lambda a, b: int(a))),
        on_size("__index__", op.index_method, no_integer, probes.index, default=property()),
        on_size("__mul__", op.repeat, no_integer, asks(lambda a, b: a * [0])),
        on_size("__rmul__", op.repeat, no_integer, asks(lambda a, b: [0] * a)),
        on_size(
            "__pow__", op.power, "JAX has whole powers only",
            lambda a, b: traced(lambda: a**0.5),
        ),
        on_size(
            "__rpow__", op.exponential, "`2 ** n` would wrap around",
            lambda a, b: traced(lambda: 2**a) and a.scope.limits,  # type: ignore[union-attr]
        ),
        on_size("__abs__", op.absolute, missing, lambda a, b: abs(-a) == a, default=None),
        *(
            on_size(name, partial(op.bitwise, sign), missing, probes.is_size(name), default=None)
            for name, sign in {"__and__": "&", "__lshift__": "<<", "__rshift__": ">>"}.items()
        ),
        on_size(
            "__floordiv__", partial(op.division, "floordiv"), spelling,
            lambda a, b: str(a // 2 // 2) == "floordiv(a, 4)",
        ),
        on_size("__mod__", partial(op.division, "mod"), spelling, asks(lambda a, b: a % (b - 1))),
        on_size("__divmod__", op.div_mod, spelling, asks(lambda a, b: divmod(a, b - 1))),
        Hook(
            jax.core.Tracer, "shape", op.shape_of_tracer,
            "a tuple stops at the first open axis",
            settles(probes.whole_shape),
        ),
        Hook(
            jax.core.ShapedArray, "__eq__", op.equal_types, unequal,
            asks(probes.equal_types), default=object.__eq__,
        ),
    ]  # fmt: skip


def _programs() -> list[Hook]:
    """How the exported program computes its sizes, checks its arguments and holds weights."""
    overflow = "JAX computes sizes in int32, which wraps around"
    return [
        Hook(SymbolicDim, "_evaluate", arithmetic.evaluate_dim, overflow, probes.exact),
        Hook(
            module_beside(mlir.lower_fun), "eval_dynamic_shape", arithmetic.lower_shape,
            overflow,
            probes.lowering,
        ),
        Hook(
            module_beside(SymbolicDim), "compute_dim_vars_from_arg_shapes",
            arithmetic.check_arguments,
            "the program would not check its conditions",
            probes.lowering,
        ),
        Hook(
            module_beside(partial_eval.dce_jaxpr).custom_staging_rules, primitives.jit_p,
            weights.stage_jit,
            "a nested `jit` keeps the weights that it closes over",
            probes.nested_constants,
        ),
    ]  # fmt: skip


def _gaps() -> list[Hook]:
    """Functions that JAX has not written for symbolic sizes."""
    numpy, einsum = module_beside(jnp.pad), module_beside(jnp.einsum)
    indexing, search = module_beside(jnp.take), module_beside(jnp.pad, "hijax")
    windows = module_beside(lax.reduce_window)
    return [
        Hook(
            lax.reshape_p, "abstract_eval", shims.reshape_rule,
            "JAX does not count the elements, and fails at the call",
            asks(lambda a, b: traced(lambda x: lax.reshape(x, (2, a // 2)), (a,))),
        ),
        Hook(
            lax.conv_general_dilated_p, "abstract_eval", shims.conv_rule,
            "XLA takes no empty kernel, and in a kernel's gradient the conv's result is the kernel",
            asks(lambda a, b: probes.conv(a, b - 1, 0)),
        ),
        Hook(
            _CONV_OPERATOR, "index", shims.conv_padding,
            "JAX wants constant padding, which the gradient of a strided conv does not have",
            settles(lambda a, b: probes.conv(a, 1, b)),
        ),
        Hook(
            einsum, "_einsum", shims.einsum,
            "JAX takes the diagonal of a matrix that is not square",
            asks(lambda a, b: traced(partial(jnp.einsum, "ii->i"), (a, b + 2))),
        ),
        Hook(
            einsum._poly_einsum_handlers, SymbolicDim, shims.einsum_path,
            "JAX plans the contraction, and checks it, as if every symbolic size were 8",
            probes.einsum_path,
        ),
        Hook(
            indexing, "eliminate_deprecated_list_indexing", shims.index_tuple,
            "JAX takes no size as an index",
            probes.Calls(indexing.NDIndexer.from_raw_indices, "eliminate_deprecated_list_indexing"),
        ),
        Hook(
            indexing, "rewriting_take", shims.take,
            "a slice with a step is a gather, which cannot read an empty axis",
            probes.Calls(module_beside(jnp.pad, "array_methods")._getitem, "rewriting_take"),
        ),
        Hook(
            numpy, "len", shims.length,
            "`convolve`, `correlate` and `interp` call `len` on an array",
            probes.Calls(numpy._conv, "len"), default=builtins.len,
        ),
        Hook(
            module_beside(lax.scan), "_infer_scan_length", shims.scan_length,
            "`scan` calls `int` on its length",
            settles(probes.scan_length),
        ),
        Hook(
            numpy, "_pad_wrap", shims.pad_wrap,
            "JAX counts the copies in Python",
            probes.Calls(numpy._pad, "_pad_wrap"),
        ),
        Hook(
            numpy, "_pad_symmetric_or_reflect", shims.pad_mirror,
            "JAX reflects once only, so the axis must be longer than the padding",
            probes.Calls(numpy._pad, "_pad_symmetric_or_reflect"),
        ),
        Hook(
            numpy, "_split", shims.split,
            "`array_split` counts the longer parts in Python",
            settles(lambda a, b: traced(lambda x: jnp.array_split(x, 2), (a,))),
        ),
        Hook(
            numpy, "_squeeze", shims.squeeze,
            "JAX refuses to find the axes itself",
            asks(lambda a, b: traced(jnp.squeeze, (a,))),
        ),
        Hook(
            search, "_searchsorted_scan_impl", shims.binary_search,
            "`searchsorted` counts its steps in Python",
            probes.Calls(search._searchsorted_impl, "_searchsorted_scan_impl"),
        ),
        Hook(
            search, "len", shims.length,
            "`searchsorted` by sorting calls `len` on an array",
            probes.Calls(search._searchsorted_sort_impl, "len"),
            default=builtins.len,
        ),
        *(
            Hook(
                ad.primitive_jvps, primitive, shim,
                "JAX's derivative halves the axis in Python",
                settles(partial(probes.derivative, fn)),
            )
            for primitive, fn, shim in [
                (lax.reduce_prod_p, partial(lax.reduce_prod, axes=[0]), shims.product_jvp),
                (lax.cumprod_p, lax.cumprod, partial(shims.cumulative_jvp, lax.mul)),
                (lax.cumlogsumexp_p, lax.cumlogsumexp,
                 partial(shims.cumulative_jvp, jnp.logaddexp)),
            ]
        ),
        Hook(
            windows, "_select_and_scatter_add", shims.pooling_gradient,
            "on a TPU, the gradient of a max pooling wants constant padding",
            probes.Calls(windows._select_and_gather_add_transpose, "_select_and_scatter_add"),
        ),
    ]  # fmt: skip


def table() -> list[Hook]:
    try:
        return [*_sizes(), *_programs(), *_gaps()]
    except AttributeError as error:
        raise UnsupportedJaxError(f"has moved {error.name}") from error


def install() -> None:
    """Puts the hooks in place and tries them, the first time it is called."""
    with _LOCK:
        _install_and_try()


@functools.cache
def _install_and_try() -> None:
    try_hooks(_install())


@functools.cache
def _install() -> list[Hook]:
    hooks = table()
    for hook in hooks:
        hook.original()  # Either all are installed, or none.
    for hook in hooks:
        hook.install()
    module_beside(lax.conv_general_dilated).operator = _CONV_OPERATOR
    # A line that compares a shape may also pass it to JAX, where it must flatten as a tuple does.
    kind: type[tuple] = operators.WholeShape
    jax.tree_util.register_pytree_node(kind, lambda s: (s, None), lambda _, s: tuple(s))
    return hooks


def try_hooks(hooks: list[Hook]) -> None:
    """Raises `RuntimeError` unless each hook acts as it should."""
    for hook in hooks:
        scope = probes.ProbeScope()
        scope.follow(probes.SIZES)
        failure = None
        try:
            with jax.disable_jit(False):
                if tracing.run(scope, hook.probe, *symbolic_shape("a, b", scope=scope)):
                    continue
        except Exception as error:
            failure = error
        fault = f"has changed how it uses {hook.name}. That is wrapped because {hook.reason}"
        raise UnsupportedJaxError(fault) from failure
