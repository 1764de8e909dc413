"""The primitives of truncation, each with its lowerings and its masking rule."""

from functools import partial

from jaxdist._core.lowering import Lowerings, Op
from jaxdist._probability.truncation import cpu, default, native, padded
from jaxdist._probability.truncation.accelerator import threshold_by_digits

keep_largest = Op(
    "keep_largest",
    Lowerings(
        partial(default.keep_largest, default.threshold_by_sorting),
        cpu=cpu.keep_largest,
        # Unrolled on a GPU, where a loop's counter would cost a kernel launch in each iteration.
        cuda=partial(default.keep_largest, partial(threshold_by_digits, unroll=True)),
        tpu=partial(default.keep_largest, partial(threshold_by_digits, unroll=False)),
    ),
)
keep_largest.when_padded(padded.keep_largest)

truncate_logits = Op(
    "truncate_logits", Lowerings(partial(default.truncate, keep_largest), native=native.truncate)
)
truncate_logits.when_padded(padded.truncate_logits)
