"""The calls of a function that differ in nothing but their sizes."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from shape_poly._algebra.expression import Claims, Sizes, holds, show, show_sizes, variables
from shape_poly._bucketing import axes
from shape_poly._bucketing.arguments import Layout, Parameters
from shape_poly._bucketing.buckets import bucket_for
from shape_poly._bucketing.padding import shards_along
from shape_poly._bucketing.plans import Compiled, Plan
from shape_poly._cases import refusal
from shape_poly._cases.attempts import Outcome, summary
from shape_poly._cases.driver import Cases
from shape_poly._cases.request import Options, Request
from shape_poly._cases.template import Template, read_template
from shape_poly._masking.cases import Traced, trace, traced_cases
from shape_poly._masking.interpreter import UnmaskableError
from shape_poly._masking.sizes import most
from shape_poly._proof.simplify import shortest


class Settings(NamedTuple):
    """The checked arguments of `jit`."""

    options: Options
    parameters: Parameters
    has_specs: bool
    buckets: Callable[[str], Sequence[int]]  # by variable
    name: str


class CannotPadError(Exception):
    """Says why a call has to run at its true sizes."""


class _Key(NamedTuple):
    """What a program within one template is compiled for."""

    conditions: Claims
    capacities: tuple[tuple[str, int], ...]
    divisible: Claims  # that each sharded axis is a multiple of its shards


class _Form:
    """One template, with its cases and their programs. A failure stands in for its program."""

    def __init__(self, template: Template, cases: Cases[Traced]) -> None:
        self.template, self.cases = template, cases
        self.programs: dict[_Key, Compiled | CannotPadError] = {}


class Family:
    """Plans the calls that have the same pytree, static arguments, dtypes and ranks."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        self._texts = settings.parameters.specs(layout) if settings.has_specs else None
        self._donated = settings.parameters.donated(layout)
        self._first: tuple[Template, Plan] | None = None
        self._template: Template | None = None  # takes every call so far
        self._forms: dict[Template, _Form] = {}
        self._types: Sequence[Any] = ()
        self.exact_count = 0

        @functools.wraps(settings.options.fn, updated=())
        def flat(*leaves: Any) -> Any:
            args, kwargs = layout.unflatten(leaves)
            return settings.options.fn(*args, **kwargs)

        self._flat = flat

    def plan(self, leaves: Sequence[Any], types: Sequence[Any]) -> Plan | None:
        """A plan that pads, or that of the first call. None where padding would gain nothing."""
        self._types, shapes = types, tuple(each.shape for each in types)
        if self._texts is not None:
            choices = [self._given_form(types)]
        elif self._first is None:
            self._first = Template(shapes), self.exact_plan(types)
            self._template = self._first[0]
            return self._first[1]
        elif shapes == self._first[0].shapes:
            return self._first[1]
        else:
            choices = self._inferred_forms(shapes)
        # A variable is at least 1, and a call without one has nothing to pad.
        choices = [(t, sizes) for t, sizes in choices if min(sizes.values(), default=0) >= 1]
        if not choices:
            return None
        for template, sizes in choices:
            form = self._forms.get(template)
            outcome = form and form.cases.known_at(sizes)
            if form and outcome and self._key(template, outcome, sizes, leaves) in form.programs:
                break
        else:
            template, sizes = choices[0]  # It has the fewest variables, so it pads the least.
        return self._padding_plan(template, sizes, leaves, types)

    def exact_plan(self, types: Sequence[Any]) -> Plan:
        traced = _on_device(trace(self._flat, *types))
        self.exact_count += 1
        return Plan(Compiled(traced, None, self._donated, self._settings.name))

    def describe(self) -> Iterator[str]:
        names = self._settings.parameters.names(self._layout)
        for form in self._forms.values():
            arrays = zip(names, self._types, form.template.shapes, strict=True)
            listed = (
                f"{n}: {t.dtype}[{', '.join(map(show, s))}]" for n, t, s in arrays if variables(*s)
            )
            yield f"Varying: {'; '.join(listed)}"
            for key, program in form.programs.items():
                if isinstance(program, Compiled) and (bucket := program.bucket):
                    tops = show_sizes({name: most(bucket.size(name)) for name in bucket.names})
                    claims = shortest(key.conditions, form.cases.request.given, bucket.witness)
                    where = " and ".join(map(show, claims))
                    yield f"  compiled up to {tops}" + f", where {where}" * bool(where)

    def _given_form(self, types: Sequence[Any]) -> tuple[Template, Sizes]:
        assert self._texts is not None
        try:
            template = read_template("jit", self._texts, types)
            sizes = template.sizes("jit", types, self._constraints(template))
        except ValueError as error:
            raise CannotPadError(str(error).removeprefix("jit: ")) from None
        broken = [claim for claim in self._constraints(template) if not holds(claim, sizes)]
        if broken and min(sizes.values()) >= 1:
            raise CannotPadError(
                f"{show_sizes(sizes)} breaks the constraint `{show(broken[0])}`. Leave that out of "
                "`constraints`, or pass sizes that satisfy it."
            )
        return template, sizes

    def _constraints(self, template: Template) -> Claims:
        """Those that bear on this call, which may leave out an optional argument."""
        names = {*variables(*template.axes())}
        return tuple(c for c in self._settings.options.given if names & {*variables(c)})

    def _inferred_forms(self, shapes: axes.Shapes) -> list[tuple[Template, Sizes]]:
        assert self._template is not None
        if axes.match(self._template, shapes) is None:
            self._template = axes.generalize(self._template, shapes)
        templates = dict.fromkeys([*self._forms, self._template])
        return [(t, sizes) for t in templates if (sizes := axes.match(t, shapes)) is not None]

    def _key(
        self, template: Template, outcome: Outcome[Traced], sizes: Sizes, leaves: Sequence[Any]
    ) -> _Key:
        sharded = {
            (size, count)
            for shape, leaf in zip(template.shapes, leaves, strict=True)
            if variables(*shape)
            for size, count in zip(shape, shards_along(leaf), strict=True)
            if count > 1 and variables(size)
        }
        capacities = []
        for name, size in sorted(sizes.items()):
            multiple = math.lcm(*(count for axis, count in sharded if axis == name))
            bucket = bucket_for(size, self._settings.buckets(name))
            capacities.append((name, bucket + -bucket % multiple))
        divisible = tuple(("==", ("mod", *pair), 0) for pair in sorted(sharded, key=str))
        return _Key(outcome.claims, tuple(capacities), divisible)

    def _padding_plan(
        self, template: Template, sizes: Sizes, leaves: Sequence[Any], types: Sequence[Any]
    ) -> Plan | None:
        if template not in self._forms:
            options = self._settings.options._replace(
                fn=self._flat, specs=template.shapes, given=self._constraints(template)
            )
            self._forms[template] = _Form(
                template, traced_cases(Request(options, types, sizes), _on_device)
            )
        form = self._forms[template]
        outcome = form.cases.at(sizes)
        if outcome.status == "raises":
            return None
        if (traced := outcome.product) is None:
            raise CannotPadError(
                f"it cannot be traced with symbolic sizes: {refusal.untraceable(outcome)}"
            )
        key = self._key(template, outcome, sizes, leaves)
        if key not in form.programs:
            try:
                bucket = traced.bucket(dict(key.capacities), sizes, key.divisible)
                compiled = Compiled(traced, bucket, self._donated, self._settings.name)
                plan = Plan.within_bucket(compiled, sizes, leaves)
                compiled.compile(plan.sizes, plan.arguments(leaves))
                form.programs[key] = compiled
            except Exception as error:
                is_ours = isinstance(error, UnmaskableError)
                form.programs[key] = CannotPadError(
                    f"it cannot be masked: {error}"
                    if is_ours
                    else f"its padded form does not compile: {summary(error)}"
                )
        if isinstance(program := form.programs[key], CannotPadError):
            raise CannotPadError(*program.args)
        assert program.bucket is not None
        if not all(holds(claim, sizes) for claim in (*outcome.limits, *program.bucket.limits)):
            return None  # A size would overflow, and `jit` computes with Python's integers.
        return Plan.within_bucket(program, sizes, leaves)


def _on_device(traced: Traced) -> Traced:
    """NumPy's constants are transferred once, and not in each call."""
    constants = [
        c if isinstance(c, jax.Array | jax.Ref) else jax.device_put(c) for c in traced.constants
    ]
    return traced._replace(constants=constants)
