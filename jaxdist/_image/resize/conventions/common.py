"""The form of a convention, and the rules that several libraries share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jaxdist._image import filters
from jaxdist._image.resize import coordinates, rules
from jaxdist._image.resize.band import Rule
from jaxdist._image.resize.conventions import picking
from shape_poly import Dim

COPYING_METHODS = ("nearest", "nearest-exact")


class Convention(NamedTuple):
    """A library's methods. A combination that is not listed is one that it lacks."""

    antialias: bool  # the default
    plain: Mapping[str, Rule]
    antialiased: Mapping[str, Rule]
    aligns: Collection[str] = ()  # the methods that take `align_corners`
    antialiased_corners: coordinates.Placement = coordinates.corners
    when_growing: Mapping[str, Rule] = {}  # takes over on all axes as soon as one of them grows
    # Given if it blends bytes in fixed point, where the order of the axes decides the rounding.
    # From the pixels that each resized axis loses to a size, positive if the outer one goes first.
    fixed_point_order: Callable[[Sequence[Dim]], Dim] | None = None
    # What it does with a scale factor:
    rounds_size: bool = False  # to the nearest even at a tie, instead of down
    ignores_factor: Collection[Rule] = ()  # rules whose positions come from the sizes alone
    skips_same_size: Collection[Rule] = ()  # rules that skip an axis whose size stays the same
    skips_same_shape: bool = False  # the image is copied if no size changes

    def rule(self, method: str, antialias: bool) -> Rule:
        return (self.antialiased if antialias else self.plain)[method]


FILTERS: dict[str, tuple[filters.Filter, int]] = {  # each with its radius
    "linear": (filters.linear, 1),
    "cubic": (partial(filters.cubic, coefficient=-0.5), 2),
    **{
        f"lanczos{radius}": (partial(filters.lanczos, radius=radius), radius)
        for radius in (3, 4, 5)
    },
}
PLAIN = {name: partial(rules.interpolate, filter_=f, radius=r) for name, (f, r) in FILTERS.items()}
ANTIALIASED = {
    name: partial(rules.antialias, filter_=f, radius=r) for name, (f, r) in FILTERS.items()
}
SHARP_CUBIC = partial(
    rules.interpolate, filter_=partial(filters.cubic, coefficient=-0.75), radius=2, repeat_edge=True
)
NEAREST_IN_FLOAT32 = partial(picking.nearest, picker=picking.centre_in_float32)


def only(methods: Mapping[str, Rule], *names: str) -> dict[str, Rule]:
    return {name: methods[name] for name in names}
