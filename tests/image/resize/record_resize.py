"""Record what the libraries give, for tests that run without them.

python -m tests.image.resize.record_resize
"""

from pathlib import Path

import numpy as np

from tests.image.resize.resize_libraries import (
    OFFERED,
    SCALED,
    their_resize,
    their_scaled,
    torch_gradient,
)

FILE = Path(__file__).with_name("resize_recorded.npz")
# From (height, width) to (height, width). Each library's rounding shows at one of these lengths.
SIZE_PAIRS = [((26, 2), (22, 47)), ((26, 13), (10, 6)), ((26, 6), (10, 34))]
# For an image of 13 × 7. The second pair leaves the width as it is.
FACTORS = [(0.6, 1.7), (0.35, 1.06)]


def size_pairs(options):
    return SIZE_PAIRS if options.method in ("nearest", "nearest-exact", "area") else SIZE_PAIRS[:1]


def noise(size):
    return np.random.default_rng(size).random((*size, 1), np.float32)


def main():
    results = {}
    for options in OFFERED:
        if options.convention == "jax":
            continue
        for old, new in size_pairs(options):
            results[f"{options} {new}"] = their_resize(noise(old), new, options)
            if options.convention == "torch":
                gradient = torch_gradient(noise(old), noise(new), options)
                results[f"{options} {new} gradient"] = gradient
    for options in SCALED:
        for scale in FACTORS:
            results[f"{options} times {scale}"] = their_scaled(noise((13, 7)), scale, options)
    np.savez_compressed(FILE, **results)


if __name__ == "__main__":
    main()
