"""Tree definitions that version 0.2.0 pickled with a `Categorical` name this module's `Form`."""

from jaxdist._probability.categorical import Form

__all__ = ["Form"]
