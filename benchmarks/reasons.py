"""Why a row can be slower than a peer. The page shows a reason only while such a row loses."""

import re

from benchmarks.results import Result

TIE = 0.9  # A ratio between this and 1 is within the noise.
UNKNOWN = "The cause is not known."

# The first pattern that a row's title matches gives its reason.
REASONS = {
    "resize, NCHW": "With rows of few pixels, the work around each row outweighs its sums.",
    "resize, without antialiasing": "Large images go at the speed of a copy. For a small result,"
    " JAX's dispatch takes about as long as OpenCV's whole call.",
    "resize, uint8 to uint8": "We sum in float32, to round only once. OpenCV sums in integers, and"
    " has a routine for halving.",
    "resize, nearest": "It is a gather at nearly the speed of a copy, as the peers' are.",
    "resize, doubling": "PyTorch is near the speed of a copy here.",
    "resize, (random|linear)": "Where an image grows, the likely cause is the pass across the"
    " width, which has only two taps to spread its overhead over.",
    "multinomial, random": "They are small, and JAX's dispatch and XLA's thirty steps outweigh"
    " the work.",
    "log_prob: 1000 labels": "A jitted copy takes as long as PyTorch's whole call, and the"
    " gradient's scatter runs on one thread.",
    ": linear_cross_entropy$": "To save memory it computes the logits twice. Four matrix products"
    " in place of three allow 0.75×.",
    "behind a matmul": "XLA's three matrix products take most of the time.",
    "arithmetic: floor": "It is the same single pass as `jnp.floor`.",
    "arithmetic: weighted average": "It also looks for subnormal weights, which XLA reads as zero.",
    "eager calls": "Python checks the arguments, and an op that can meet a bad value waits for"
    " the device.",
}


def reason_for(result: Result) -> str:
    """Return why a row is slower than its fastest peer."""
    if result.against_fastest >= TIE:
        return "It is a tie, within the noise."
    return next((why for key, why in REASONS.items() if re.search(key, result.title)), UNKNOWN)
