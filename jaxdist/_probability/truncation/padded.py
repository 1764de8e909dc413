"""The masking rules of truncation: a class in the junk is one that is masked already."""

from typing import Any

from jaxdist._probability.rows.padded import true_classes
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded


def keep_largest(step: Step, values: Padded, wanted: Padded, *, by_mass: bool, **_: Any) -> Any:
    return step.bind(true_classes(values, from_logits=not by_mass), wanted.array)


def truncate_logits(step: Step, logits: Padded, *settings: Padded, **_: Any) -> Any:
    return step.bind(true_classes(logits, from_logits=True), *(x.array for x in settings))
