"""Replaces a file so that it is always either the earlier one or the new one, whole."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to. The file takes the place of `target` if the block ends well."""
    prefix = f".{target.name[:64]}.saving."
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            _clear_abandoned(stack, target.parent, prefix)
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory("", prefix, target.parent)))
        (draft := draft / "draft").touch()
        # safetensors would leave it readable by its owner alone.
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        draft.chmod(mode)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(draft, target)


def _clear_abandoned(stack: contextlib.ExitStack, folder: Path, prefix: str) -> None:
    """Removes the drafts of processes that were killed. A live one shares a lock on the folder."""
    import fcntl

    with contextlib.suppress(OSError):  # Some network file systems have no locks.
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in folder.iterdir():
                if path.name.startswith(prefix):
                    shutil.rmtree(path, ignore_errors=True)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
