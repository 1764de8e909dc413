"""The path under which release 0.1.0 pickled a `Verdict`."""

from shape_poly._proof.verdict import Verdict

__all__ = ["Verdict"]
