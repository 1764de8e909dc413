"""Prints the table of docs/export.md: `python -m tests.zoo [WORD ...]`.

With words, it prints only the entries whose name contains one of them.
"""

import signal
import time

import jax
from absl import app

from tests.zoo.entry import assert_same
from tests.zoo.test_zoo import BY_NAME

PATIENCE = 20  # seconds of CPU time for one export


class OutOfTime(BaseException):
    """Not an `Exception`, which a model might catch."""


def give_up(*_):
    raise OutOfTime


def verdict(make, entry, expected):
    """What an export does at the entry's unseen sizes."""
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            call = make()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        results = [call(*entry.arguments(sizes)) for sizes in entry.unseen_sizes()]
    except OutOfTime:
        return f"no answer in {PATIENCE} s"
    except Exception:
        return "fails"
    try:
        assert_same(results, expected)
    except AssertionError:
        return "**wrong**"
    return "works"


def row(entry):
    fn = entry.build()
    jitted = jax.jit(lambda *args: fn(*args))
    expected = [jitted(*entry.arguments(sizes)) for sizes in entry.unseen_sizes()]
    specs = jax.export.symbolic_args_specs(entry.arguments({}), entry.shapes)
    plain = verdict(lambda: jax.export.export(jitted)(*specs).call, entry, expected)
    started = time.process_time()
    program = entry.export(fn)
    seconds = time.process_time() - started
    ours = verdict(lambda: program, entry, expected)
    cells = [entry.library, entry.name, plain, ours, len(program.cases), f"{seconds:.1f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main(argv):
    signal.signal(signal.SIGVTALRM, give_up)
    jax.config.update("jax_disable_most_optimizations", True)
    for name, entry in BY_NAME.items():
        if any(word in name for word in argv[1:] or [""]):
            print(row(entry), flush=True)


if __name__ == "__main__":
    app.run(main)
