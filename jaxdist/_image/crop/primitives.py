"""The primitives of `resized_crop`, each with its lowerings and its masking rule."""

from functools import partial

from jaxdist._core.lowering import Function, LinearOp, Lowerings, Native, Op
from jaxdist._core.parts import vmap_in_groups
from jaxdist._image.crop import cpu, default, native, padded, wide_boxes


def _lowerings(passes: Function, plain: Function, on_cpu: Function, kernel: Function) -> Lowerings:
    return Lowerings(
        partial(passes, plain),
        cpu=partial(passes, on_cpu),
        one_cpu=partial(passes, on_cpu),
        one_cpu_vmap=vmap_in_groups,
        native=Native(kernel, native.accepts),
    )


# Both axes are one op, because the native kernel resizes them in one sweep. Without the kernel, a
# CPU takes a few images at a time, so that it never holds the first pass of the whole batch.
resized_crop = LinearOp(
    "resized_crop",
    _lowerings(default.crop, default.spread, cpu.spread, native.crop),
    _lowerings(default.crop_transposed, default.collect, cpu.collect, native.crop_transposed),
)
resized_crop.when_padded(padded.crop)
resized_crop.transpose.when_padded(padded.crop)

# A primitive, to hide the batched scatter of its gradient, on which `checkify` fails in JAX 0.10.
_pick_outputs = LinearOp(
    "pick_outputs", Lowerings(wide_boxes.pick_outputs), Lowerings(wide_boxes.place_outputs)
)

wide_box = Op(
    "wide_box",
    Lowerings(
        partial(wide_boxes.table, _pick_outputs),
        cpu=partial(wide_boxes.table_if_wide, _pick_outputs),
        shape_rule=wide_boxes.zeros,
    ),
    multiple_results=True,
)
