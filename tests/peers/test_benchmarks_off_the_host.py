"""The benchmarks' PyTorch peers, on a device that is not the host.

Tensors on PyTorch's "meta" device have no values. As on a GPU, they refuse to mix with the host's
tensors, or to pass for NumPy arrays.
"""

import jax
import pytest
import torch

from benchmarks import rows, varying_torch
from benchmarks.device import Device
from benchmarks.measure import calls_of
from benchmarks.sizes import RUNS
from benchmarks.workload import InTorch

pytestmark = pytest.mark.usefixtures("lenient")
LAST_OF_EACH_GROUP = {row.group: row for row in rows.workloads()}


@pytest.fixture
def waits(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: calls.append(None))
    return calls


@pytest.mark.parametrize("group", LAST_OF_EACH_GROUP)
def test_a_peer_stays_on_the_device(group, waits):
    device, peers = Device(jax.devices()[0], "meta"), LAST_OF_EACH_GROUP[group].build(1).peers
    in_torch = [peer for peer in peers.values() if isinstance(peer, InTorch)]
    if not in_torch:
        pytest.skip("PyTorch is not among its peers")
    calls = [call for peer in in_torch for call in calls_of(peer, device)]
    assert {x.device.type for call in calls for x in jax.tree.leaves(call.run())} == {"meta"}
    assert len(waits) == len(calls)


@pytest.mark.parametrize("name", RUNS)
def test_a_training_step_stays_on_the_device(name, waits, monkeypatch):
    adam = torch.optim.Adam  # The fused one has no kernel for this device.
    monkeypatch.setattr(torch.optim, "Adam", lambda params, rate, fused: adam(params, rate))
    task, sizes = RUNS[name].task, RUNS[name].sizes()[0]
    state = task.initial_state(**sizes)
    step = varying_torch.new_step(task, state, Device(jax.devices()[0], "meta"))
    assert step(state, *task.batch(**sizes))[1].is_meta
    assert len(waits) == 1
