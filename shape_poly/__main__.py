"""`python -m shape_poly FILE` shows what a saved program takes and returns."""

import argparse
import sys

from shape_poly import load

parser = argparse.ArgumentParser(prog="python -m shape_poly", description="Describes a program.")
parser.add_argument("file", help="a file that `Program.save` wrote")

if __name__ == "__main__":
    try:
        print(load(parser.parse_args().file))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
