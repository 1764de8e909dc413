"""Run a saved program on each array of an .npz file: run_exported.py PROGRAM INPUTS OUTPUTS."""

import numpy as np
from absl import app

import shape_poly


def main(argv):
    if len(argv) != 4:
        raise app.UsageError("Give the program, the inputs and the outputs.")
    program = shape_poly.load(argv[1])
    with np.load(argv[2]) as inputs:
        np.savez(argv[3], **{name: program(array) for name, array in inputs.items()})


if __name__ == "__main__":
    app.run(main)
