"""The code that may be told "not equal" of two sizes that are equal only sometimes.

Such code asks in order to take a shortcut, and its general path is right for equal sizes too. A
case for each of its questions, such as every `b == 1`, would be too many. All other code gets the
exact answer, so a function that JAX renames costs more cases and never a wrong result.

Each entry has a row in tests/shapes/tracing/test_general_paths.py.
"""

import contextvars
from types import FrameType

from shape_poly._tracing import frames

JAX_FUNCTIONS = {
    "definitely_equal",  # JAX's own word for it
    "broadcast_in_dim",  # returns its operand if that has the shape already
    "_solve",  # broadcasts a batch of 1
    "vectorize",  # likewise
    "divide_shape_sizes",  # raises, and is then traced again with the equality known
    # These have a formula of their own for small matrices.
    "det",
    "slogdet",
    # These return early from an empty axis.
    "_conv_general_dilated_batch_rule",
    "_conv_general_dilated_transpose_rhs",
    "_scan_impl",
    "_searchsorted_impl",
    "_take",
    # These keep the sharding of an axis whose size does not change.
    "_get_sharding_for_varying_out_shape",
    "_tile_abstract_eval",
    "_tile_sharding_rule",
}
# They run under plain `jax.export` too, where `==` means "known to be equal".
_OUR_PACKAGES = {"jaxdist", "shape_poly"}

# Set by the shim of `jax.image.resize`, which itself keeps an axis whose size turns out to stay.
RESIZES_ONE_AXIS = contextvars.ContextVar("resizes_one_axis", default=False)


def has_general_path(frame: FrameType | None) -> bool:
    if frame is None or frames.is_users(frame):
        return False
    if frames.module_of(frame).partition(".")[0] in _OUR_PACKAGES:
        return True
    name = frames.function_of(frame)
    if name == "definitely_equal" and frame.f_back and ".image." in frames.module_of(frame.f_back):
        # `resize` filters an axis unless its size is known to stay, and so spreads NaN.
        return frames.function_of(frame.f_back) == "_resize_nearest" or RESIZES_ONE_AXIS.get()
    return frames.is_jax(frame) and name in JAX_FUNCTIONS
