"""`jax.jit` that compiles once for each bucket of sizes."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from shape_poly._bucketing.arguments import Label, Layout, Parameters, labels_of
from shape_poly._bucketing.buckets import as_buckets
from shape_poly._bucketing.family import CannotPadError, Family, Settings
from shape_poly._bucketing.plans import Plan, shardings_of
from shape_poly._cases.attempts import summary
from shape_poly._cases.request import check_keywords, check_options
from shape_poly._cases.template import check_specs
from shape_poly._tracing import hooks
from shape_poly._tracing.dispatch import is_debugging, trace_context, types_of
from shape_poly._tracing.patching import UnsupportedJaxError

MAX_PLANS = 4096  # sets of argument types that are remembered
MAX_FAMILIES = 256  # sets of static arguments, pytrees and dtypes


def jit(
    fn: Callable[..., Any],
    *specs: Any,
    keywords: Mapping[str, Any] | None = None,
    buckets: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    constraints: Iterable[str] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Sequence[int] = (),
    donate_argnames: str | Iterable[str] = (),
) -> "Bucketed":
    """`jax.jit` that compiles once for each bucket of sizes, and not once for each size.

    It pads the arguments up to a bucket, runs `fn` so that the padding changes nothing, and cuts
    the results back. They are those of `jax.jit(fn)` to rounding, with the same random bits. `fn`
    is unchanged and needs no mask. Under another transformation this is `jax.jit(fn)`.

    Without specs it works out what varies. The first call compiles for its exact sizes, and an axis
    that then changes becomes a variable. With specs it pads from the first call.

    Args:
        fn: Any JAX function. The arrays that it closes over are never compiled in as constants.
        *specs: As for `export`: for each argument, text such as `"b, t"`, None for fixed sizes, or
            a pytree prefix of those.
        keywords: The specs of keyword arguments, by name.
        buckets: The sizes to pad to: one sequence for all variables, or a dict of them by variable.
            The default is 1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192 and so on. It also takes over
            past the last size given.
        constraints: Comparisons that the specs' variables satisfy, such as `"h % 16 == 0"`.
        static_argnums: As for `jax.jit`.
        static_argnames: As for `jax.jit`.
        donate_argnums: As for `jax.jit`.
        donate_argnames: As for `jax.jit`.

    Returns:
        A function that any number of threads may call. Its `warm(*args)` compiles ahead, from
        arrays or `jax.ShapeDtypeStruct`s, and `str` of it shows what has been compiled.

    Warns:
        UserWarning: Once, if some call cannot be padded and so compiles for its own sizes. The
            message has the line and a remedy.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> mean = shape_poly.jit(jnp.mean, "t")
        >>> [float(mean(jnp.arange(float(t)))) for t in (5, 6, 7)]
        [2.0, 2.5, 3.0]
        >>> print(mean)
        shape_poly.jit of mean
        Varying: a: float32[t]
          compiled up to t = 8
        Programs for exact sizes: 0
        Padding: 25% of the elements of the varying arguments
    """
    options = check_options("jit", fn, specs, constraints, None, 0)
    keywords = check_keywords("jit", keywords)
    by_label: dict[Label, Any] = dict([*enumerate(specs), *keywords.items()])
    names = check_specs("jit", [*by_label.values()], options.given)
    try:
        static, donated = (
            labels_of(static_argnums, static_argnames),
            labels_of(donate_argnums, donate_argnames),
        )
    except TypeError:
        raise TypeError(
            "jit: `static_argnums` and `donate_argnums` must be integers, and `static_argnames` "
            f"and `donate_argnames` strings; got {static_argnums!r}, {donate_argnums!r}, "
            f"{static_argnames!r} and {donate_argnames!r}."
        ) from None
    parameters = Parameters(fn, by_label, static, donated)
    name = getattr(fn, "__name__", type(fn).__name__)
    settings = Settings(options, parameters, bool(by_label), _read_buckets(buckets, names), name)
    return Bucketed(settings)


def _read_buckets(buckets: Any, names: Sequence[str]) -> Callable[[str], Sequence[int]]:
    if not isinstance(buckets, Mapping):
        sizes = () if buckets is None else as_buckets("jit", "buckets", buckets)
        return lambda _: sizes
    if unknown := [name for name in buckets if name not in names]:
        raise ValueError(
            f"jit: `buckets` has the variable {unknown[0]!r}, which no spec has. Name it in a "
            "spec, or give one sequence of sizes for all variables."
        )
    each = {name: as_buckets("jit", f"buckets[{name!r}]", given) for name, given in buckets.items()}
    return lambda name: each.get(name, ())


class Bucketed:
    """What `jit` returns."""

    def __init__(self, settings: Settings) -> None:
        fn = settings.options.fn
        functools.update_wrapper(self, fn, updated=())

        # `jax.jit` hashes its function, and a model that holds arrays has no hash.
        @functools.wraps(fn, updated=())
        def hashable(*args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

        try:
            self._plain = jax.jit(hashable, **settings.parameters.options_of_jit())
        except ValueError as error:
            raise ValueError(f"jit: {error} Name only parameters of `{settings.name}`.") from None
        # These say what the function does at the true sizes.
        self.trace, self.lower = self._plain.trace, self._plain.lower
        self.eval_shape = self._plain.eval_shape
        self._settings = settings
        self._plans: dict[Any, Plan] = {}
        self._families: dict[Any, Family] = {}
        self._lock = threading.RLock()
        self._has_warned = False
        self._elements = self._buffered = 0
        with jax.core.eval_context():
            self._untransformed = get_opaque_trace_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, plan = self._plan(args, kwargs)
        if plan is None:
            return self._plain(*args, **kwargs)
        self._elements += plan.elements[0]
        self._buffered += plan.elements[1]
        if plan.sizes is None:
            return plan(leaves)
        with jax.transfer_guard("allow"):  # for the sizes, and for the padding on a CPU
            return plan(leaves)

    def warm(self, *args: Any, **kwargs: Any) -> None:
        """Compiles what a call would need, from arrays or `jax.ShapeDtypeStruct`s."""
        leaves, plan = self._plan(args, kwargs)
        if plan is None:
            self._plain.lower(*args, **kwargs).compile()
        else:
            plan.compiled.compile(plan.sizes, plan.arguments(leaves))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str:
        """Like a function, it is pickled by its name and never copied."""
        return getattr(self, "__qualname__", self._settings.name)

    def __str__(self) -> str:
        with self._lock:
            families = [*self._families.values()]
            share = 1 - self._elements / self._buffered if self._buffered else 0
            return "\n".join([
                f"shape_poly.jit of {self._settings.name}",
                *(line for family in families for line in family.describe()),
                f"Programs for exact sizes: {sum(family.exact_count for family in families)}",
                f"Padding: {share:.0%} of the elements of the varying arguments",
            ])  # fmt: skip

    def __repr__(self) -> str:
        return f"<shape_poly.jit of {self._settings.name}>"

    def _plan(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Plan | None]:
        """The arrays of a call, and their plan. None leaves it, or its error, to `jax.jit`."""
        if get_opaque_trace_state() != self._untransformed or is_debugging():
            return [], None
        try:
            leaves, layout = self._settings.parameters.flatten(args, kwargs)
            key = (layout, trace_context(), *types_of(leaves))
            plan = self._plans.get(key)
        except Exception:
            return [], None
        if plan is None or plan.shardings != shardings_of(leaves, plan.varying):
            with self._lock, jax.transfer_guard("allow"):
                plan = self._new_plan(key, layout, leaves)
        return leaves, plan

    def _new_plan(self, key: Any, layout: Layout, leaves: list[Any]) -> Plan | None:
        plan, avals = self._plans.get(key), key[2:]
        if plan and plan.shardings == shardings_of(leaves, plan.varying):
            return plan  # Another thread has just made it.
        kinds = (*key[:2], *(_all_but_sizes(aval) for aval in avals))
        if kinds not in self._families:
            _remember(self._families, kinds, Family(self._settings, layout), MAX_FAMILIES)
        family, reason = self._families[kinds], None
        try:
            hooks.install()
            try:
                plan = family.plan(leaves, avals)
            except CannotPadError as error:
                plan, reason = None, str(error)
            plan = plan or family.exact_plan(avals)
        except Exception as error:
            self._plain.trace(*(args := layout.unflatten(leaves))[0], **args[1])  # Raises its own.
            is_ours = isinstance(error, UnsupportedJaxError)
            plan, reason = None, str(error) if is_ours else f"tracing it failed: {summary(error)}"
        if reason and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"jit: `{self._settings.name}` compiles for each new size, because {reason}",
                stacklevel=4,
            )
        if plan:
            _remember(self._plans, key, plan, MAX_PLANS)
        return plan


class _Method:
    """A `Bucketed` that is bound to an instance."""

    def __init__(self, function: Bucketed, instance: Any) -> None:
        self._function, self._instance = function, instance
        self.warm = functools.partial(function.warm, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __str__(self) -> str:
        return str(self._function)


def _all_but_sizes(aval: Any) -> Any:
    is_array = isinstance(aval, jax.core.ShapedArray)
    return (aval.ndim, aval.dtype, aval.weak_type, aval.sharding) if is_array else aval


def _remember(cache: dict[Any, Any], key: Any, value: Any, limit: int) -> None:
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
