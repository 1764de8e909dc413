"""The scope of one export, which remembers the questions about sizes that stayed open."""

import collections
import contextlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from jax.errors import InconclusiveDimensionOperation
from jax.export import SymbolicScope

from shape_poly._algebra.expression import Claim, Claims, Tree, evaluate, variables
from shape_poly._algebra.parser import parse_claim
from shape_poly._proof.prove import samples
from shape_poly._tracing.frames import Line, current_line


class Doubt(NamedTuple):
    """A question that the sizes may answer either way."""

    claims: Claims  # If any one of them always held, tracing might go on.
    line: Line | None
    reason: str | None = None  # Given where the doubt is known to stop the export.


class ExportScope(SymbolicScope):
    """A scope whose dimensions are compared by proof. See `_hooks`."""

    ready = False  # A constraint must not be used to simplify itself while JAX parses it.

    def __init__(self, constraints: Sequence[str] = ()) -> None:
        self._samples = samples(tuple(map(parse_claim, constraints)))
        super().__init__(constraints)
        self.doubts: collections.deque[Doubt] = collections.deque(maxlen=256)
        self.deferred: Doubt | None = None
        self.ready = True

    def note(self, *claims: Claim) -> None:
        """Records a possible cause, in case the running line raises."""
        self.doubts.append(Doubt(claims, current_line()))

    def refuse(self, reason: str, *claims: Claim) -> NoReturn:
        self.doubts.append(Doubt(claims, current_line(), reason))
        raise InconclusiveDimensionOperation(reason)

    def refuse_later(self, reason: str, claim: Claim) -> None:
        """Makes the export fail once the trace is complete. The last call counts."""
        self.deferred = Doubt((claim,), current_line(), reason)

    def fingerprint(self, size: Tree) -> int:
        """A hash that is the same for sizes that are always equal, and seldom for others."""
        seeds = {name: zlib.crc32(name.encode()) for name in variables(size)}
        values = []
        for sample, spread in zip(self._samples, (3, 7, 61, 1021), strict=False):
            unconstrained = {name: 1 + seed % spread for name, seed in seeds.items()}
            with contextlib.suppress(ZeroDivisionError):
                values.append(evaluate(size, unconstrained | sample))
        return hash((self, *values))
