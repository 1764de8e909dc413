"""`python -m jaxdist` tells whether the native CPU kernels are in use."""

import sys
from pathlib import Path

from jaxdist import _native


def hidden_install() -> Path | None:
    """Return an installed jaxdist that has kernels, if the one that was imported has none."""
    if any(_native.library_in(folder).exists() for folder in _native.__path__):
        return None
    packages = (Path(entry, "jaxdist") for entry in sys.path)
    return next((x for x in packages if _native.library_in(x / "_native").exists()), None)


if __name__ == "__main__":
    print(f"Native CPU kernels: {_native.instruction_set() or 'none'}")
    if installed := hidden_install():
        print(
            f"The source folder {Path(__file__).parent} hides the install in {installed}, which "
            "has kernels. Run Python from another folder to use it."
        )
