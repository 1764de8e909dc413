"""Evaluates a jaxpr on padded values, with a rule for each primitive whose sizes vary."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax
from jax.errors import InconclusiveDimensionOperation
from jax.export import is_symbolic_dim
from jax.extend import source_info_util
from jax.extend.core import Literal, Primitive, jaxprs_in_params, primitives

from shape_poly._cases.attempts import summary
from shape_poly._cases.refusal import located
from shape_poly._masking import batch_sums, guards
from shape_poly._masking.buffers import dtype_of, fit
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.reasons import REASONS
from shape_poly._masking.sizes import TrueShape, buffers, varies
from shape_poly._tracing import frames
from shape_poly._tracing.dims import Dim

Function = TypeVar("Function", bound=Callable[..., Any])

_PUBLIC = {
    value.name: value
    for module in (lax, lax.linalg, primitives)
    for value in vars(module).values()
    if isinstance(value, Primitive)
}


class UnmaskableError(InconclusiveDimensionOperation):
    """A primitive cannot run on padded buffers.

    Attributes:
        lines: Those that traced it, outermost first.
        reason: The message without the lines, whose paths a file must not hold.
    """

    def __init__(self, lines: Sequence[frames.Line], reason: str, caller: str = "") -> None:
        remedy = "Move that call out of the function, or give it arrays whose sizes are fixed."
        super().__init__(f"{caller}: " * bool(caller) + located(lines, reason, remedy))
        self.lines, self.reason = lines, reason


class NoRuleError(Exception):
    """Raised by a rule, with the reason why it cannot take these sizes or parameters."""


class _Rule(NamedTuple):
    apply: Callable[..., Any]
    reads: frozenset[str] | None  # the parameters that it is given; None for all
    keeps: frozenset[str]  # those that it knows need no change


RULES: dict[str | Primitive, _Rule] = {}


def rule(*targets: str | Primitive, keeps: Iterable[str] = ()) -> Callable[[Function], Function]:
    """Registers `fn(step, *operands, **parameters)` for JAX's primitives by name, or for others.

    It gets a `Step`, the operands as `Padded` values, and the parameters that it names, with a
    `Size` for each dimension that varies. It returns a buffer or a `Padded` for each result, and
    they are fitted to the results' buffers. A parameter that it neither names nor `keeps` may have
    come with a newer JAX, and is refused.
    """

    def register(fn: Function) -> Function:
        parameters = inspect.signature(fn).parameters.values()
        reads = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        known = frozenset([*keeps, "sharding", "out_sharding"])
        RULES.update(dict.fromkeys(targets, _Rule(fn, None if takes_all else reads, known)))
        return fn

    return register


class Step:
    """One equation, as a rule sees it.

    Attributes:
        shapes: The true shapes of its results.
    """

    def __init__(self, frame: Frame, eqn: Any) -> None:
        self.frame, self.eqn, self.name = frame, eqn, eqn.primitive.name
        self.shapes = [shape_of(frame, var.aval) for var in eqn.outvars]
        self.last_bound: tuple[Any, Sequence[Any], dict[str, Any]] | None = None

    @property
    def shape(self) -> TrueShape:
        return self.shapes[0]

    @property
    def buffer(self) -> tuple[Dim, ...]:
        return buffers(self.shapes[0])

    def bind(self, *arrays: Any, **changes: Any) -> Any:
        """The primitive itself on `arrays`, with some parameters changed."""
        primitive = self.eqn.primitive
        params = {**self.eqn.params, **changes}
        for name in params.keys() - changes.keys():
            if name in ("sharding", "out_sharding") and self.frame.erases_mesh:
                params[name] = None
            elif _holds_dimension(params[name]):
                params[name] = self.frame.bucket.read(params[name])
                if _holds(varies, params[name]) or _holds_dimension(params[name]):
                    raise NoRuleError(f"its parameter `{name}` varies")
        result = primitive.bind(*arrays, **primitive.get_bind_params(params))
        self.last_bound = result, arrays, params
        return result

    def expand(self, fn: Callable[..., Any], *operands: Padded) -> list[Padded]:
        """Traces `fn` at the symbolic types of this equation's operands, and masks that."""
        jaxpr = jax.make_jaxpr(fn)(*(var.aval for var in self.eqn.invars))
        return run(self.frame, jaxpr, operands)


def shape_of(frame: Frame, aval: Any) -> TrueShape:
    return frame.bucket.read(tuple(getattr(aval, "shape", ())))


def run(frame: Frame, jaxpr: Any, operands: Sequence[Padded]) -> list[Padded]:
    """The results of an open or closed jaxpr."""
    constants = [frame.hold(value, np.shape(value)) for value in getattr(jaxpr, "consts", ())]
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

    def read(var: Any) -> Padded:
        if not isinstance(var, Literal):
            return values[var]
        # A literal's own type names the mesh too.
        value = np.array(var.val, dtype_of(var.val)) if frame.erases_mesh else var.val
        return Padded(frame, value, np.shape(value), follows_sizes=True)

    summed_later = _needs_zeros(jaxpr)
    outer_names = source_info_util.current_name_stack()
    for eqn in jaxpr.eqns:
        source = eqn.source_info
        with (
            source_info_util.user_context(
                source.traceback, name_stack=outer_names + source.name_stack
            ),
            contextlib.nullcontext() if frame.erases_mesh else eqn.ctx.manager,
        ):
            results = _apply(Step(frame, eqn), [*map(read, eqn.invars)])
            for var, result in zip(eqn.outvars, results, strict=True):
                values[var] = result
                if var in summed_later:
                    result.filled(0)
    return [*map(read, jaxpr.outvars)]


def _needs_zeros(jaxpr: Any) -> set[Any]:
    """The values that some equation sums along an axis that varies.

    Each is masked once, where it is made and along all its axes, so XLA stores one version of it.
    """
    found = set()
    for eqn in jaxpr.eqns:
        match eqn.primitive.name:
            case "reduce_sum":
                summed = [eqn.params["axes"]]
            case "dot_general":
                summed = eqn.params["dimension_numbers"][0]
            case "conv_general_dilated":
                summed = [spec[1:] for spec in eqn.params["dimension_numbers"][:2]]
            case _:
                continue
        pairs = zip(eqn.invars, summed, strict=True)
        found |= {v for v, axes in pairs if any(is_symbolic_dim(v.aval.shape[a]) for a in axes)}
    return found


def _apply(step: Step, operands: list[Padded]) -> list[Padded]:
    try:
        found = _choose_rule(step, operands)(*operands)
        found = found if isinstance(found, list | tuple) else [found]
        results = [_fitted(step.frame, *pair) for pair in zip(found, step.shapes, strict=True)]
        if all(x.follows_sizes for x in operands) and not step.eqn.effects:
            for result in results:
                result.follows_sizes = True
        if step.frame.sums_batch:
            batch_sums.note_totals(step, operands, results)
        return results
    except UnmaskableError as error:
        if frames.users_lines(error.lines):
            raise
        # The lines of an equation begin at the innermost `jit`.
        lines = (*frames.lines_of(step.eqn.source_info), *error.lines)
        raise UnmaskableError(lines, error.reason) from error.__cause__
    except NoRuleError as error:
        raise refusal(step.eqn, str(error)) from None
    except Exception as error:
        raise refusal(step.eqn, f"its rule failed ({summary(error)})") from error


def refusal(eqn: Any, why: str) -> UnmaskableError:
    shapes = ", ".join(str(getattr(var.aval, "shape", ())) for var in eqn.invars[:4])
    reason = f"The primitive `{eqn.primitive.name}` cannot run on padded arrays: {why}."
    operands = f" Its operands have the shapes {shapes}." * bool(shapes)
    return UnmaskableError(frames.lines_of(eqn.source_info), reason + operands)


def _fitted(frame: Frame, result: Any, shape: TrueShape) -> Padded:
    if isinstance(result, Padded):
        if result.shape == shape:
            return result
        result = result.array
    is_array = isinstance(jax.typeof(result), jax.core.ShapedArray)
    return frame.hold(fit(result, buffers(shape)) if is_array else result, shape)


def _choose_rule(step: Step, operands: list[Padded]) -> Callable[..., Any]:
    frame, eqn = step.frame, step.eqn
    primitive, traits = eqn.primitive, traits_of(eqn)
    is_jaxs = _PUBLIC.get(primitive.name, primitive) is primitive
    found = RULES.get(primitive) or (RULES.get(primitive.name) if is_jaxs else None)
    is_guarded = traits.is_unsafe_on_junk and frame.active is not None
    looks_inside = frame.erases_mesh or (traits.nests and (is_guarded or frame.sums_batch))
    looks_inside |= (
        traits.branches and not frame.may_branch and any(x.follows_sizes for x in operands)
    )
    if not (traits.varies or (found and looks_inside)):
        return functools.partial(guards.guarded if is_guarded else _unchanged, step)
    if found is None:
        shapes = [*step.shapes, *(x.shape for x in operands)]
        if not (traits.nests or _holds(varies, shapes) or _holds_dimension([*eqn.params.values()])):
            return functools.partial(guards.guarded if is_guarded else _unchanged, step)
        raise NoRuleError(REASONS.get(primitive.name, "it has no masking rule"))
    reads = eqn.params.keys() if found.reads is None else eqn.params.keys() & found.reads
    if unknown := sorted(eqn.params.keys() - reads - found.keeps):
        raise NoRuleError(f"its masking rule does not know the parameter `{unknown[0]}`")
    params = {name: frame.bucket.read(eqn.params[name]) for name in reads}
    return functools.partial(found.apply, step, **params)


def _unchanged(step: Step, *operands: Padded) -> Any:
    return step.bind(*(x.array for x in operands))


class Traits(NamedTuple):
    """What holds of an equation, or of any that is nested in it.

    Attributes:
        varies: It has a symbolic size, or a type that differs between the shards of a mesh.
    """

    varies: bool
    is_unsafe_on_junk: bool
    nests: bool
    branches: bool


_NESTED_TRAITS: "weakref.WeakKeyDictionary[Any, list[Traits]]" = weakref.WeakKeyDictionary()


def traits_of(eqn: Any) -> Traits:
    nested = []
    for jaxpr in (jaxprs := [*jaxprs_in_params(eqn.params)]):
        if jaxpr not in _NESTED_TRAITS:
            _NESTED_TRAITS[jaxpr] = [*{*map(traits_of, jaxpr.eqns)}]
        nested += _NESTED_TRAITS[jaxpr]
    is_own_mesh = eqn.primitive.name == "shard_map"
    return Traits(
        varies=any(_type_varies(var.aval) for var in (*eqn.invars, *eqn.outvars))
        or _holds_dimension([*eqn.params.values()])
        or any(map(_has_symbolic_size, jaxprs) if is_own_mesh else (t.varies for t in nested)),
        is_unsafe_on_junk=bool(eqn.effects)
        or eqn.primitive.name in guards.LOOPS | guards.CALLBACKS
        or any(traits.is_unsafe_on_junk for traits in nested),
        nests=bool(jaxprs) and not eqn.primitive.name.startswith(("scatter", "reduce")),
        branches=eqn.primitive.name == "cond" or any(traits.branches for traits in nested),
    )


def equations(jaxpr: Any) -> Iterable[Any]:
    """The equations of a jaxpr, and of all that are nested in it."""
    pending, seen = [jaxpr], set()
    while pending:
        if id(jaxpr := pending.pop()) not in seen:
            seen.add(id(jaxpr))
            for eqn in jaxpr.eqns:
                yield eqn
                pending += jaxprs_in_params(eqn.params)


def _has_symbolic_size(jaxpr: Any) -> bool:
    return any(
        _holds_dimension(
            [*eqn.params.values(), *(getattr(v.aval, "shape", ()) for v in eqn.outvars)]
        )
        for eqn in equations(jaxpr)
    )


def _type_varies(aval: Any) -> bool:
    if not isinstance(aval, jax.core.ShapedArray):
        return any(map(is_symbolic_dim, getattr(aval, "shape", ())))
    return any(map(is_symbolic_dim, aval.shape)) or bool(aval.manual_axis_type.varying)


def _holds(test: Callable[[Any], bool], value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(_holds(test, item) for item in value)
    return test(value)


_holds_dimension = functools.partial(_holds, is_symbolic_dim)
