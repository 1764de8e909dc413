"""Counting kernel launches and waits in the text of a program that XLA compiled for a GPU."""

import re
from collections import Counter
from dataclasses import dataclass, field

COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
INSTRUCTION = re.compile(r"^ *(?:ROOT )?%(\S+) = .*?[\]})] ([a-z-]+)\((.*)$", re.MULTILINE)
TRIP_COUNT = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
# These name or order buffers, and run nothing on the device.
BOOKKEEPING = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast"),
    *("after-all", "add-dependency", "opt-barrier", "async-done", "copy-done"),
}


@dataclass
class Launches:
    kernels: Counter[str] = field(default_factory=Counter)  # launches, by instruction
    waits: int = 0  # times that the host needs a value from the device before it can go on

    def add(self, other: "Launches", times: int = 1) -> None:
        self.kernels.update({name: count * times for name, count in other.kernels.items()})
        self.waits += other.waits * times


def count_launches(hlo: str) -> Launches:
    """Count a loop's body once a trip, and of a conditional the branch with the most launches.

    A conditional is a wait. So is a loop of unknown length, which counts as one trip.
    """
    found = COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in found}

    def called(attribute: str, text: str) -> list[Launches]:
        lists = re.findall(rf"\b(?:{attribute})=(\{{.*?\}}|\S+)", text)
        return [walk(name) for name in re.findall(r"%([\w.-]+)", " ".join(lists))]

    def walk(computation: str) -> Launches:
        total = Launches()
        for name, opcode, rest in INSTRUCTION.findall(bodies[computation]):
            if opcode == "while" and (trips := TRIP_COUNT.search(rest)):
                total.add(*called("body", rest), times=int(trips[1]))
            elif opcode == "while":
                total.waits += 1
                for part in called("condition|body", rest):
                    total.add(part)
            elif opcode == "conditional":
                total.waits += 1
                branches = called("branch_computations|true_computation|false_computation", rest)
                total.add(max(branches, key=lambda branch: branch.kernels.total()))
            elif opcode in ("call", "async-start"):
                total.add(*called("to_apply|calls", rest))
            elif opcode not in BOOKKEEPING:
                total.kernels[name] += 1
        return total

    (entry,) = (name for is_entry, name, _ in found if is_entry)
    return walk(entry)
