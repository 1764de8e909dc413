"""Asks z3 for sizes at which some claims hold."""

import functools
import threading
import time
from typing import Any

from shape_poly._algebra.expression import Claims, Sizes, TooComplexError, Tree, variables

# In z3's own steps rather than seconds, so that a verdict does not depend on the machine.
MAX_EFFORT = 1_000_000
# z3 leaves some nonlinear arithmetic out of its count, so there is a timeout as well.
MAX_SECONDS = 5

_LOCK = threading.Lock()  # A z3 context serves one thread at a time.


def solve(claims: Claims) -> Sizes | None:
    """Sizes, each at least 1, at which all `claims` are defined and true; None if there are none.

    Raises:
        TooComplexError: The solver reached its limit.
    """
    names = variables(*claims)
    script = _Script(names, claims)
    with _LOCK:
        work_began = time.thread_time()
        while True:
            began = time.monotonic()
            answer, sizes = _check("\n".join(script.lines), len(names))
            # The clock also runs while the process is suspended or starved. Then ask again.
            timed_out = answer == "unknown" and time.monotonic() - began >= MAX_SECONDS
            if not timed_out or time.thread_time() - work_began >= MAX_SECONDS / 2:
                break
    if answer == "unknown":
        raise TooComplexError("the solver reached its limit")
    return dict(zip(names, sizes, strict=True)) if answer == "sat" else None


def _check(script: str, count: int) -> tuple[str, list[int]]:
    """Runs a script. Every z3 object dies with this call, and so under the lock."""
    import z3

    context = _context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set(rlimit=MAX_EFFORT, timeout=int(1000 * MAX_SECONDS), ctrl_c=False)
    solver.from_string(script)
    answer = str(solver.check())
    if answer != "sat":
        return answer, []
    model = solver.model()
    return answer, [model.eval(z3.Int(f"v{i}", context), True).as_long() for i in range(count)]


@functools.cache
def _context() -> Any:
    import z3

    return z3.Context()


class _Script:
    """Claims in SMT-LIB, with Python's rounding for `//` and `%`."""

    def __init__(self, names: tuple[str, ...], claims: Claims) -> None:
        self.lines: list[str] = []
        self.terms: dict[Tree, str] = {}
        for index, name in enumerate(names):
            self.terms[name] = self.declare(f"v{index}")
            self.require(f"(>= v{index} 1)")
        for claim in claims:
            self.require(self.term(claim))

    def declare(self, name: str) -> str:
        self.lines.append(f"(declare-const {name} Int)")
        return name

    def require(self, formula: str) -> None:
        self.lines.append(f"(assert {formula})")

    def term(self, tree: Tree) -> str:
        if isinstance(tree, int):
            return str(tree) if tree >= 0 else f"(- {-tree})"
        if tree not in self.terms:
            self.terms[tree] = self.apply(tree[0], *tree[1:])
        return self.terms[tree]

    def apply(self, operator: str, *operands: Any) -> str:
        terms = [self.term(operand) for operand in operands]
        if operator == "^":
            return f"(* 1 1 {' '.join(terms[:1] * operands[1])})"
        if operator == "mod":
            return f"(- {terms[0]} (* {terms[1]} {self.term(('floordiv', *operands))}))"
        if operator in ("floordiv", "max", "min"):
            return self.define(operator, *terms)
        name = {"==": "=", "!=": "distinct"}.get(operator, operator)
        return f"({name} {' '.join(terms)})"

    def define(self, operator: str, a: str, b: str) -> str:
        """A new variable that equals `operator(a, b)`."""
        result = self.declare(f"t{len(self.lines)}")
        if operator == "floordiv":
            rest = f"(- {a} (* {b} {result}))"
            self.require(f"(ite (> {b} 0) (< (- 1) {rest} {b}) (< {b} {rest} 1))")
            self.require(f"(distinct {b} 0)")
        else:
            self.require(
                f"(= {result} (ite ({'>' if operator == 'max' else '<'} {a} {b}) {a} {b}))"
            )
        return result
