"""What each library means by each method of resizing."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from jaxdist._image import filters
from jaxdist._image.resize import coordinates, picking, taps
from jaxdist._image.resize.taps import Rule

COPYING_METHODS = ("nearest", "nearest-exact")


class Convention(NamedTuple):
    """A library's methods. A combination that is not listed is one that it lacks."""

    antialias: bool  # the default
    plain: Mapping[str, Rule]
    antialiased: Mapping[str, Rule]
    aligns: Collection[str] = ()  # the methods that take `align_corners`
    antialiased_corners: coordinates.Placement = coordinates.corners
    when_growing: Mapping[str, Rule] = {}  # takes over on all axes as soon as one of them grows
    # What it does with a scale factor:
    rounds_size: bool = False  # to the nearest even at a tie, instead of down
    ignores_factor: Collection[Rule] = ()  # rules whose positions come from the sizes alone
    skips_same_size: Collection[Rule] = ()  # rules that skip an axis whose size stays the same
    skips_same_shape: bool = False  # the image is copied if no size changes

    def rule(self, method: str, antialias: bool) -> Rule:
        return (self.antialiased if antialias else self.plain)[method]


_KERNELS: dict[str, tuple[taps.Kernel, int]] = {
    "linear": (filters.linear, 1),
    "cubic": (partial(filters.cubic, coefficient=-0.5), 2),
    **{
        f"lanczos{radius}": (partial(filters.lanczos, radius=radius), radius)
        for radius in (3, 4, 5)
    },
}
_PLAIN = {name: partial(taps.interpolate, kernel=k, radius=r) for name, (k, r) in _KERNELS.items()}
_ANTIALIASED = {
    name: partial(taps.antialias, kernel=k, radius=r) for name, (k, r) in _KERNELS.items()
}
_SHARP_CUBIC = partial(
    taps.interpolate, kernel=partial(filters.cubic, coefficient=-0.75), radius=2, repeat_edge=True
)
_PILLOW_NEAREST = partial(taps.nearest, picker=picking.pillow_centre)
_TORCH_NEAREST = partial(taps.torch_nearest, picker=picking.corner_in_float32)
_NEAREST_EXACT = partial(taps.nearest, picker=picking.centre_in_float32)  # TensorFlow's nearest too


def _only(rules: Mapping[str, Rule], *names: str) -> dict[str, Rule]:
    return {name: rules[name] for name in names}


CONVENTIONS = {
    "jax": Convention(
        antialias=True,
        plain={
            "nearest": taps.nearest,
            "nearest-exact": _NEAREST_EXACT,
            **_PLAIN,
            "cubic-pytorch": _SHARP_CUBIC,
            "area": taps.area,
        },
        antialiased={
            "nearest": taps.nearest,
            "nearest-exact": _NEAREST_EXACT,
            **_ANTIALIASED,
            "cubic-pytorch": _ANTIALIASED["cubic"],
            "area": taps.area,
        },
        aligns=("nearest", *_KERNELS, "cubic-pytorch", "area"),
    ),
    "torch": Convention(
        antialias=False,
        plain={
            "nearest": _TORCH_NEAREST,
            "nearest-exact": _NEAREST_EXACT,
            "linear": _PLAIN["linear"],
            "cubic": _SHARP_CUBIC,
            "cubic-pytorch": _SHARP_CUBIC,
            "area": taps.adaptive_pool,
        },
        antialiased={
            **_only(_ANTIALIASED, "linear", "cubic", "lanczos3"),
            "cubic-pytorch": _ANTIALIASED["cubic"],
        },
        aligns=("linear", "cubic", "cubic-pytorch"),
        antialiased_corners=coordinates.torch_antialiased_corners,
        ignores_factor=[taps.adaptive_pool],
        skips_same_size=[_TORCH_NEAREST, _PLAIN["linear"], *_ANTIALIASED.values()],
    ),
    "pillow": Convention(
        antialias=True,
        plain={"nearest": _PILLOW_NEAREST},
        antialiased={
            "nearest": _PILLOW_NEAREST,
            **_only(_ANTIALIASED, "linear", "cubic", "lanczos3"),
            "area": taps.pillow_box,
        },
    ),
    "opencv": Convention(
        antialias=False,
        plain={
            "nearest": partial(taps.nearest, from_border=True, picker=picking.opencv_corner),
            "linear": _PLAIN["linear"],
            "cubic": _SHARP_CUBIC,
            "lanczos4": partial(_PLAIN["lanczos4"], repeat_edge=True),
            "area": taps.area,
        },
        antialiased={"area": taps.area},
        when_growing={"area": partial(taps.opencv_growing_area, picker=picking.opencv_corner)},
        rounds_size=True,
        skips_same_shape=True,
    ),
    "tensorflow": Convention(
        antialias=False,
        plain={
            "nearest": _NEAREST_EXACT,
            **_only(_PLAIN, "linear", "lanczos3", "lanczos5"),
            "cubic": partial(taps.tensorflow_cubic, kernel=_KERNELS["cubic"][0]),
            "area": taps.area,
        },
        antialiased={
            "nearest": _NEAREST_EXACT,
            **_only(_ANTIALIASED, "linear", "cubic", "lanczos3", "lanczos5"),
            "area": taps.area,
        },
    ),
}
