"""The table of the parts of JAX that every export needs wrapped."""

import contextlib
import functools
import operator
import threading
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim, min_dim
from jax.export import symbolic_shape
from jax.extend.core import primitives
from jax.interpreters import mlir, partial_eval

from shape_poly._tracing import arithmetic, operators, probes, shape_checks, tracing, weights
from shape_poly._tracing.dims import SymbolicDim
from shape_poly._tracing.numbers import real
from shape_poly._tracing.patching import Hook, UnsupportedJaxError, module_beside
from shape_poly._tracing.probes import asks, settles, traced
from shape_poly._tracing.shims import table as shims

_LOCK = threading.RLock()


def _sizes() -> list[Hook]:
    """The operators of a symbolic size, and comparisons of shapes."""
    on_size, op = partial(Hook, SymbolicDim), operators
    incomplete = "JAX's bounds are incomplete, slow and sometimes wrong"
    unequal = "JAX answers an open question with False, and the wrong branch is exported"
    spelling = "equal sizes would be spelled differently, and grow long"
    no_integer = "Python cannot use a size as an integer"
    unseen = "code could branch on the text of a size"
    missing = "JAX does not have it"
    of_sizes = {"floordiv": partial(op.division, "floordiv"), "mod": partial(op.division, "mod")}
    return [
        *(
            on_size(f"__{s}__", partial(op.order, s), incomplete, asks(getattr(operator, s)))
            for s in ("lt", "le", "gt", "ge")
        ),
        *(
            on_size(
                f"__{side}{name}__",
                partial(op.arithmetic, name, bool(side), None if side else of_sizes.get(name)),
                "JAX computes in float32 and int32, and spells equal sizes differently",
                probes.computes_as_python(name, is_reflected=bool(side)),
            )
            for name in real.ARITHMETIC
            for side in ("", "r")
        ),
        *(
            on_size(f"__{name}__", op.whole, missing, probes.rounds(name), default=None)
            for name in ("round", "floor", "ceil", "trunc")
        ),
        *(
            on_size(prefix + name, partial(op.clamp, name), incomplete, probes.clamps(fn, prefix))
            for name, fn in {"max": max_dim, "min": min_dim}.items()
            for prefix in ("", "r")
        ),
        on_size("__eq__", op.equal, unequal, probes.jax_is_told_unequal),
        on_size("__ne__", op.unequal, unequal, probes.unequal),
        on_size("__bool__", op.truth, unequal, asks(probes.truth), default=None),
        on_size("__hash__", op.hash_of, "a set would not compare", asks(probes.in_a_set)),
        on_size("__class__", op.class_of, "a size is no int", probes.is_int, default=property()),
        on_size("__str__", op.text_of, unseen, probes.formats(str)),
        on_size("__repr__", op.text_of, unseen, probes.formats(repr)),
        on_size("__format__", op.formatted, unseen, probes.pads, default=object.__format__),
        on_size("__int__", op.as_int, no_integer, asks(probes.repeats)),
        on_size("__index__", op.index_method, no_integer, probes.index, default=property()),
        on_size(
            "bit_length", op.bit_length, missing, lambda a, b: callable(a.bit_length),
            default=property(),
        ),
        *(
            on_size(name, partial(op.unary, name[2:-2]), missing, probes.gives_size(name), None)
            for name in ("__abs__", "__invert__", "__pos__")
        ),
        *(
            on_size(
                f"__{side}{name}__", partial(op.bitwise, name, bool(side)), missing,
                probes.takes_integer(f"__{side}{name}__"), default=None,
            )
            for name in ("and", "or", "xor", "lshift", "rshift")
            for side in ("", "r")
        ),
        Hook(
            primitives.convert_element_type_p, "bind", real.convert,
            "a float would be rounded to float32 before it is cast to an integer",
            probes.casts_directly, default=primitives.convert_element_type_p.bind,
        ),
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
        ),
        Hook(
            module_beside(SymbolicDim), "compute_dim_vars_from_arg_shapes",
            arithmetic.check_arguments,
            "the program would not check its conditions",
        ),
        Hook(
            module_beside(partial_eval.dce_jaxpr).custom_staging_rules, primitives.jit_p,
            weights.stage_jit,
            "a nested `jit` keeps the weights that it closes over",
            probes.nested_constants,
        ),
    ]  # fmt: skip


def _checks() -> list[Hook]:
    """Functions in which JAX would let wrong symbolic sizes pass."""
    einsum = module_beside(jnp.einsum)
    return [
        Hook(
            lax.reshape_p, "abstract_eval", shape_checks.reshape_rule,
            "JAX does not count the elements, and fails at the call",
            asks(lambda a, b: traced(lambda x: lax.reshape(x, (2, a // 2)), (a,))),
        ),
        Hook(
            lax.conv_general_dilated_p, "abstract_eval", shape_checks.conv_rule,
            "XLA takes no empty kernel, and in a kernel's gradient the conv's result is the kernel",
            asks(lambda a, b: probes.conv(a, b - 1, 0)),
        ),
        Hook(
            einsum, "_einsum", shape_checks.einsum,
            "JAX takes the diagonal of a matrix that is not square",
            asks(lambda a, b: traced(partial(jnp.einsum, "ii->i"), (a, b + 2))),
        ),
        Hook(
            einsum._poly_einsum_handlers, SymbolicDim, shape_checks.einsum_path,
            "JAX plans the contraction, and checks it, as if every symbolic size were 8",
            probes.einsum_path,
        ),
    ]  # fmt: skip


def table() -> list[Hook]:
    try:
        return [*_sizes(), *_programs(), *_checks()]
    except AttributeError as error:
        raise UnsupportedJaxError(f"has moved {error.name}") from error


def install() -> None:
    """Puts the hooks in place and tries them, the first time it is called."""
    with _LOCK:
        _install_and_try()


@functools.cache
def _install_and_try() -> None:
    try_hooks(_install())
    module_beside(lax.conv_general_dilated).operator = shims.CONV_OPERATOR
    for make in shims.HOOKS:
        with contextlib.suppress(AttributeError, KeyError, TypeError, UnsupportedJaxError):
            make().install()


@functools.cache
def _install() -> list[Hook]:
    hooks = table()
    for hook in hooks:
        hook.original()  # Either all are installed, or none.
    core, dtypes = module_beside(jax.typeof), module_beside(jax.typeof, "dtypes")
    for hook in hooks:
        hook.install()
    for number in (real.Real, real.NumpySize, real.NumpyArray):
        core.pytype_aval_mappings[number] = operator.attrgetter("aval")
        dtypes.register_canonicalize_value_handler(number, None)
    # A line that compares a shape may also pass it to JAX, where it must flatten as a tuple does.
    kind: type[tuple] = operators.WholeShape
    jax.tree_util.register_pytree_node(kind, lambda s: (s, None), lambda _, s: tuple(s))
    return hooks


def try_hooks(hooks: list[Hook]) -> None:
    """Raises `RuntimeError` unless each hook acts as it should."""
    for hook in hooks:
        if hook.probe is None:
            continue
        scope = probes.ProbeScope()
        scope.follow(probes.SIZES)
        scope.lessons.shadow(vars(probes))
        failure = None
        try:
            with jax.disable_jit(False):
                if tracing.run(scope, hook.probe, *symbolic_shape("a, b", scope=scope)):
                    continue
        except Exception as error:
            failure = error
        fault = f"has changed how it uses {hook.name}. That is wrapped because {hook.reason}"
        raise UnsupportedJaxError(fault) from failure
