"""Stored pickles of `Categorical` name this module's `_unflatten`."""

from jaxdist._categorical.api import _unflatten

__all__ = ["_unflatten"]
