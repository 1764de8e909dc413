"""What a proof found."""

import dataclasses

from shape_poly._proof.prove import Status


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The answer of `decide`. It is true only if the claim always holds.

    Attributes:
        status: `"always"`, `"never"`, `"sometimes"`, or `"unknown"` if the solver's limit was
            reached.
        counterexample: The smallest allowed sizes at which the claim fails, by variable; None if
            there are none or none were found.
    """

    status: Status
    counterexample: dict[str, int] | None = None

    def __bool__(self) -> bool:
        return self.status == "always"


Verdict.__module__ = "shape_poly"  # Pickles store this path, so it must be the public one.
