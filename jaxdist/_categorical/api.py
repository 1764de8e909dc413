"""Stored pickles of a tree definition that holds a `Categorical` name this module's `Form`."""

from jaxdist._probability.categorical import Form

__all__ = ["Form"]
