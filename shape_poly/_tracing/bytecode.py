"""Reads what a frame is doing from its bytecode. It needs no debug ranges."""

import dis
import functools
import inspect
import itertools
from types import CodeType, FrameType
from typing import Any, NamedTuple

COLLECTING = ("BUILD_SET", "SET_ADD", "SET_UPDATE", "MAP_ADD")
_NEVER_FALL_THROUGH = ("RETURN", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_NAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def offset(frame: FrameType) -> int:
    """Where the running instruction begins. During an inlined call, `f_lasti` is past its cache."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[at]] == "CACHE":
        at -= 2
    return at


def operation(frame: FrameType, at: int | None = None) -> str:
    return dis.opname[frame.f_code.co_code[offset(frame) if at is None else at]]


def has_raised(frame: FrameType) -> bool:
    """Whether a frame that has ended did so with an exception."""
    return not operation(frame).startswith(("RETURN", "YIELD"))


def is_in_try(frame: FrameType) -> bool:
    return any(start <= frame.f_lasti < end for start, end in _guarded_ranges(frame.f_code))


def callee(frame: FrameType) -> Any:
    """What `frame` is calling. None if it is not at a call, or if no plain name gives that."""
    names = _calls(frame.f_code).get(offset(frame)) if "CALL" in operation(frame) else None
    return _resolve(frame, names.names) if names else None


def enclosing_callees(frame: FrameType) -> list[Any]:
    """The functions whose arguments `frame` is computing, or that it is calling."""
    calls = _calls(frame.f_code).values()
    return [_resolve(frame, call.names) for call in calls if frame.f_lasti in call.offsets]


def is_loading_callee(frame: FrameType) -> bool:
    """Whether `frame` is loading `f` for `f(x)`, or for `module.f(x)`."""
    return offset(frame) in _callee_loads(frame.f_code)


class Counted(NamedTuple):
    """The argument of a call such as `len(...)`, which the function never looks into.

    Attributes:
        call: The offsets of the call that made it. None if a display or a comprehension did.
        is_named: Whether it is also kept in a local variable, which is only iterated.
    """

    call: range | None
    is_named: bool


def counted_argument(frame: FrameType) -> Counted | None:
    """None if the last argument of the call that `frame` is at may have other uses."""
    steps = [step for step in _instructions(frame.f_code) if step.opname != "PRECALL"]
    index = next(i for i, step in enumerate(steps) if step.offset >= offset(frame)) - 1
    if is_named := steps[index].opname.startswith("LOAD_FAST"):
        name = steps[index].argval
        stores = [i for i, step in enumerate(steps[:index]) if _uses(step, "STORE_FAST", name)]
        if not stores:
            return None
        pairs = itertools.pairwise(steps[stores[-1] :])
        uses = (use for load, use in pairs if _uses(load, "LOAD_FAST", name))
        harmless = ("CALL", "UNPACK", "GET_ITER", "FORMAT")
        if not all(use.opname.startswith(harmless) or use.argval == "pop" for use in uses):
            return None
        index = stores[-1] - 1
        while steps[index].opname == "STORE_FAST":  # A comprehension restores its variables.
            index -= 1
    maker = steps[index]
    if maker.opname.startswith("CALL") and steps[index - 1].opname != "GET_ITER":
        return Counted(range(steps[index - 1].offset + 1, maker.offset + 1), is_named)
    is_collected = maker.opname.startswith((*COLLECTING, "CALL", "END_FOR", "SWAP", "STORE", "POP"))
    return Counted(None, is_named) if is_collected else None


@functools.lru_cache(maxsize=4096)
def tests_a_type(code: CodeType) -> bool:
    """Whether it does anything with the result of `type(x)` but name it or call it."""
    if "type" not in code.co_names:
        return False
    following = {step.offset: step.opname for step in _instructions(code)}
    ends = (call.offsets.stop for call in _calls(code).values() if call.names == ["type"])
    return any(not following[end].startswith((*_ATTRIBUTES, "FORMAT")) for end in ends)


@functools.lru_cache(maxsize=256)
def lines_that_compare(code: CodeType) -> set[int]:
    steps = _instructions(code)
    spans = [s.positions for s in steps if s.opname == "COMPARE_OP" and s.argval in ("==", "!=")]
    return {n for s in spans if s for n in range(s.lineno or 0, (s.end_lineno or 0) + 1)}


class _Call:
    """The instructions of a call, and the names in `a.b.c` if that is its callee."""

    def __init__(self, steps: list[dis.Instruction], depths: dict[int, int], end: int) -> None:
        slot = depths[steps[end + 1].offset] - 1  # where the result lands
        first = next(i for i in range(end, -1, -1) if depths.get(steps[i].offset) == slot)
        self.offsets = range(steps[first].offset, steps[end + 1].offset)
        rest = [s for s in steps[first:end] if s.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
        count = 1 + next(
            (i for i, step in enumerate(rest[1:]) if step.opname not in _ATTRIBUTES), len(rest) - 1
        )
        # A callee such as `a.b[0]` or `a(1)` takes the stack back to just that much.
        later = [depths.get(s.offset, slot + 2) for s in rest[count:]]
        is_plain = rest[0].opname.startswith(_NAMES) and not any(
            step.opname.startswith(("BINARY", "CALL")) and after <= slot + 2
            for step, after in zip(rest[count:], [*later[1:], slot + 3], strict=False)
        )
        self.names = [step.argval for step in rest[:count]] if is_plain else []
        self.last_load = rest[count - 1].offset if is_plain else None


@functools.lru_cache(maxsize=2048)
def _calls(code: CodeType) -> dict[int, _Call]:
    """By the offset of each instruction that makes a call."""
    steps, depths, calls = _instructions(code), _depths(code), {}
    for i, step in enumerate(steps):
        if step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") and step.offset in depths:
            try:
                calls[step.offset] = _Call(steps, depths, i)
            except (StopIteration, IndexError, KeyError):
                continue  # as for the call at the end of a `with`
            if steps[i - 1].opname == "PRECALL":  # Python 3.11 calls builtins from there.
                calls[steps[i - 1].offset] = calls[step.offset]
    return calls


@functools.lru_cache(maxsize=2048)
def _callee_loads(code: CodeType) -> set[int | None]:
    return {call.last_load for call in _calls(code).values()}


def _depths(code: CodeType) -> dict[int, int]:
    """The depth of the stack before each instruction."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    depths = {0: 0, **{entry.target: entry.depth + 1 + entry.lasti for entry in entries}}
    steps = _instructions(code)
    for step, following in itertools.pairwise(steps):
        if (depth := depths.get(step.offset)) is None:
            continue
        if step.opname == "RETURN_GENERATOR":  # It is resumed with a value.
            depths[following.offset] = depth + 1
        elif not step.opname.startswith(_NEVER_FALL_THROUGH):
            effect = dis.stack_effect(step.opcode, step.arg, jump=False)
            depths[following.offset] = depth + effect
        if step.opcode in dis.hasjrel:
            effect = dis.stack_effect(step.opcode, step.arg, jump=True)
            depths.setdefault(step.argval, depth + effect)
    return depths


def _resolve(frame: FrameType, names: list[str]) -> Any:
    if not names:
        return None
    code, (first, *attributes) = frame.f_code, names
    is_local = first in (*code.co_varnames, *code.co_freevars, *code.co_cellvars)
    scopes = [frame.f_locals] if is_local else [frame.f_globals, frame.f_builtins]
    value = next((scope[first] for scope in scopes if first in scope), None)
    for name in attributes:  # No property runs for this.
        value = inspect.getattr_static(value, name, None)
    return value


def _uses(step: dis.Instruction, kind: str, name: Any) -> bool:
    names = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return kind in step.opname and name in names


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


@functools.lru_cache(maxsize=2048)
def _guarded_ranges(code: CodeType) -> list[tuple[int, int]]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [(entry.start, entry.end) for entry in entries]
