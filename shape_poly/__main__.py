"""`python -m shape_poly FILE` shows what a saved program takes and returns."""

import argparse
import sys

from shape_poly import load_all

parser = argparse.ArgumentParser(prog="python -m shape_poly", description="Describes a program.")
parser.add_argument("file", help="a file that `Program.save` or `save_all` wrote")

if __name__ == "__main__":
    try:
        programs = load_all(parser.parse_args().file)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    for name, program in programs.items():
        print(f"{name!r}: " * (len(programs) > 1) + str(program))
