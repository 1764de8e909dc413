"""The table of all ops. tests/promises runs every row through every promise."""

from tests.op_table import arithmetic, conv, probability, resize, roi, warp

OPS = [*arithmetic.ROWS, *probability.ROWS, *resize.ROWS, *warp.ROWS, *roi.ROWS, *conv.ROWS]
