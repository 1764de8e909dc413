"""The masking rule of `resized_crop`: tables in which all junk has weight zero."""

from typing import Any

from jaxdist._core.padding import buffer_lengths
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded


def crop(step: Step, x: Padded, *tables: Padded, sizes: tuple[Dim, Dim], **_: Any) -> Any:
    """The rule of a crop and of its transpose."""
    return step.bind(
        x.array, *(table.filled(0) for table in tables), sizes=buffer_lengths(step, sizes)
    )
