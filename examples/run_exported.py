"""Run a serialized model on each array of an .npz file. This needs JAX, and not jaxdist."""

import argparse
from pathlib import Path

import jax
import numpy as np

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()

    model = jax.export.deserialize(bytearray(paths.model.read_bytes()))
    with np.load(paths.inputs) as inputs:
        np.savez(paths.outputs, **{name: model.call(array) for name, array in inputs.items()})
