"""Promise 3: a sharded batch stays sharded, forward and backward."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from tests.devices import make_mesh
from tests.promises.support import (
    assert_close,
    draw_args,
    each_op,
    gradient_positions,
    is_batched,
    is_random,
    jitted_with_gradients,
    value_and_pullback,
)

DEVICES = 8
BATCH = PartitionSpec("batch")
DATA_MOVEMENT = re.compile(r"all-gather|all-to-all|collective-permute")


def specs_of(op):
    return tuple(BATCH if is_batched(arg) else PartitionSpec() for arg in op.args)


def run_sharded(op, fn, mesh, args):
    shardings = [NamedSharding(mesh, spec) for spec in specs_of(op)]
    args = jax.device_put(args, shardings)
    with jax.set_mesh(mesh):
        compiled = jax.jit(value_and_pullback(fn, gradient_positions(op))).lower(*args).compile()
        results = compiled(*args)
    assert not DATA_MOVEMENT.findall(compiled.as_text())
    assert results[0].sharding.is_equivalent_to(NamedSharding(mesh, BATCH), results[0].ndim)
    return results


@pytest.mark.sampled(14)
@each_op()
@pytest.mark.parametrize("mode", ["automatic", "explicit", "shard_map"])
def test_sharded_batch_matches_one_device(op, mode):
    axis_type = AxisType.Auto if mode == "automatic" else AxisType.Explicit
    mesh = make_mesh((DEVICES,), ("batch",), axis_types=(axis_type,))
    args = draw_args(op)
    fn = op.fn
    if mode == "shard_map":
        fn = jax.shard_map(op.fn, mesh=mesh, in_specs=specs_of(op), out_specs=BATCH)
    results = run_sharded(op, fn, mesh, args)
    if mode == "shard_map" and is_random(op):  # each shard draws as if it were the whole batch
        last_shard = [x[-2:] if is_batched(a) else x for a, x in zip(op.args, args, strict=True)]
        assert_close(np.asarray(results[0])[-2:], op.fn(*last_shard))
    else:
        assert_close(results, jitted_with_gradients(op)(*args))
