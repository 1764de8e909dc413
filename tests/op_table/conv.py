import numpy as np

import jaxdist
from tests.op_table.row import Arg, Op

LAYOUT = ("NHWC", "HWIO", "NHWC")
X, KERNEL = np.ones((1, 2, 3), np.float32), np.ones((4, 2, 2), np.float32)

ROWS = [
    Op(
        "conv/strided",
        lambda x, kernel: jaxdist.conv(x, kernel, (2, 1), "SAME", dimension_numbers=LAYOUT),
        [Arg("b, h, w, c"), Arg("3, 2, c, f")],
        may_be_empty=("b", "c", "f", "w"),
        bad_calls=[
            (lambda: jaxdist.conv(X, KERNEL[0], (1,), "SAME"), "same rank"),
            (lambda: jaxdist.conv(X, KERNEL, (0,), "SAME"), "window_strides"),
            (lambda: jaxdist.conv(X, KERNEL, (1,), "FULL"), "padding"),
            (lambda: jaxdist.conv(X, KERNEL, (1,), [(-5, 1)]), "padding"),
            (lambda: jaxdist.conv(X, KERNEL[:, :1], (1,), "SAME"), "input features"),
        ],
    ),
    Op(
        "conv_transpose",
        lambda x, kernel: jaxdist.conv_transpose(
            x, kernel, (2,), "SAME", transpose_kernel=True, output_padding=1
        ),
        [Arg("b, t, c"), Arg("3, f, c")],
        bad_calls=[
            (lambda: jaxdist.conv_transpose(X, KERNEL, (2,), "SAME"), "input features"),
            (lambda: jaxdist.conv_transpose(X, KERNEL, (2, 2), "SAME"), "strides"),
        ],
    ),
]
