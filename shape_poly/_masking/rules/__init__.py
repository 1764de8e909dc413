"""A file of masking rules for each family of primitives. Importing it registers them."""

from shape_poly._masking.rules import (
    control,
    elementwise,
    indexing,
    layout,
    linalg,
    random,
    reductions,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "layout",
    "linalg",
    "random",
    "reductions",
    "windows",
]
