"""Pickles of `Categorical` from release 0.1 name this module's `_unflatten`."""

from collections.abc import Iterable
from typing import Any

from jaxdist._categorical import api


def _unflatten(from_logits: bool, leaves: Iterable[Any]) -> api.Categorical:
    return api._unflatten(api.Form(from_logits), leaves)
