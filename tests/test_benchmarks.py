"""The benchmarks' harness, on tiny rows. No test depends on how long anything takes.

A GPU is stood in for by JAX's last CPU device and by a mock of PyTorch, so no peer is needed.
"""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import __main__ as ops
from benchmarks import page, race, rows, sizes, targets, whole_runs
from benchmarks.device import Device
from benchmarks.measure import Settings
from benchmarks.results import JIT, TORCH, Count, Machine, Plan, Result, Saved, Training, append
from benchmarks.tables import ratio
from benchmarks.varying_models import Task
from benchmarks.workload import OURS, Contest, HostOnly, InTorch, Jitted, Plain, Workload

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("lenient")]
X = np.arange(6, dtype=np.float32)


class Tensor(SimpleNamespace):
    """As in PyTorch, only a tensor on the host gives its values to NumPy."""

    def to(self, device):
        return Tensor(values=self.values, device=device)

    def detach(self):
        return self

    def cpu(self):
        return self.to("cpu")

    def numpy(self):
        assert self.device == "cpu"
        return self.values


@pytest.fixture
def torch(monkeypatch):
    events = []
    cuda, cudnn = (SimpleNamespace(allow_tf32=True) for _ in range(2))
    mock = SimpleNamespace(
        events=events,
        from_numpy=lambda array: Tensor(values=array, device="cpu"),
        cuda=SimpleNamespace(synchronize=lambda: events.append("wait")),
        backends=SimpleNamespace(cuda=SimpleNamespace(matmul=cuda), cudnn=cudnn),
    )
    monkeypatch.setitem(sys.modules, "torch", mock)
    return mock


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    chosen = Device(jax.devices("cpu")[-1], request.param)
    monkeypatch.setattr(Device, "of", lambda platform=None: chosen)
    return chosen


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Return a function that runs the command on some rows, and gives its status and its file."""
    monkeypatch.setattr(race, "MOST_ROUNDS", 2)
    monkeypatch.setattr(race, "ROUND_SECONDS", 0)
    monkeypatch.setattr(race, "SETTLE_SECONDS", 0)
    path = tmp_path / "figures.jsonl"

    def run(workloads, *flags):
        monkeypatch.setattr(rows, "workloads", lambda: workloads)
        status = ops.main(["--quick", "--save", str(path), *flags])
        return status, Saved.load(path)

    return run


def doubling(label="x", check=None, **peers):
    options = {"check": check} if check else {}
    contest = Contest(Jitted(lambda x: 2 * x, [X]), peers, **options)
    return Workload("doubling", label, lambda scale: contest, {})


@pytest.mark.parametrize(("platform", "name"), [("cpu", "cpu"), ("gpu", "cuda")])
def test_pytorch_follows_the_default_device_of_jax(monkeypatch, platform, name):
    monkeypatch.setattr(jax, "devices", lambda _: [SimpleNamespace(platform=platform)])
    assert Device.of().in_torch == name


def test_pytorch_runs_on_the_device_and_each_call_waits_for_it(bench, device, torch):
    def peer(tensor):
        x = tensor(X)

        def run():
            torch.events.append(x.device)
            return Tensor(values=2 * x.values, device=x.device)

        return Plain(run)

    status, saved = bench([doubling(PyTorch=InTorch(peer))])
    assert (status, list(saved.rows["doubling: x"].ratios)) == (0, ["PyTorch"])
    call = ["cpu"] if device.is_host else ["cuda", "wait"]
    assert len(torch.events) > len(call)
    assert torch.events == call * (len(torch.events) // len(call))
    assert not torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_jax_runs_on_the_device(bench, device, jobs):
    seen = []

    def check(ours, theirs):
        seen.append((ours.devices(), theirs.devices(), jax.config.jax_default_matmul_precision))

    workloads = [doubling(x, check, jnp=lambda: Jitted(jnp.add, [X, X])) for x in "abc"]
    status, saved = bench(workloads, "--jobs", jobs)
    assert (status, saved.missing()) == (0, [])
    assert seen == 3 * [({device.in_jax}, {device.in_jax}, None if device.is_host else "highest")]


def test_a_peer_for_the_host_runs_only_there(bench, device):
    status, saved = bench([doubling(OpenCV=HostOnly(lambda: Plain(lambda: 2 * X)))])
    assert status == 0
    assert ("OpenCV" in saved.rows["doubling: x"].ratios) == device.is_host
    assert (saved.machine.gpu is None) == device.is_host


def test_a_peer_that_disagrees_fails_and_one_that_is_absent_does_not(bench):
    def absent():
        raise ModuleNotFoundError(name="cv2")

    right, wrong = (lambda: Plain(lambda: 2 * X)), (lambda: Plain(lambda: 3 * X))
    assert bench([doubling(right=right, absent=absent)])[0] == 0
    status, saved = bench([doubling(right=right, wrong=wrong)])
    assert (status, list(saved.rows["doubling: x"].ratios)) == (1, ["right"])
    assert [(problem.peer, problem.is_failure) for problem in saved.problems] == [("wrong", True)]


def test_a_run_goes_past_a_failure_and_resumes_with_it(bench):
    built = []

    def row(label, fails=False):
        def build(scale):
            built.append(label)
            if fails:
                raise MemoryError
            return doubling().build(scale)

        return Workload("doubling", label, build, {})

    status, saved = bench([row("a"), row("b", fails=True), row("c")])
    assert (status, saved.missing()) == (1, ["doubling: b"])
    status, saved = bench([row("a"), row("b"), row("c")], "--resume")
    assert (status, saved.missing(), saved.problems, built) == (0, [], [], [*"abcb"])


def test_a_file_holds_the_run_of_one_machine(bench, monkeypatch):
    bench([doubling()])
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    with pytest.raises(SystemExit, match="Save to another file"):
        bench([doubling()])


def test_rounds_are_interleaved_and_the_fastest_median_of_a_name_counts():
    order = []

    def scripted(name, *seconds):
        times = iter(seconds)
        return race.Runner(name, lambda: order.append(name) or next(times), is_self_timed=True)

    runners = [scripted("a", 1, 9, 2), scripted("b", 4, 3, 5), scripted("b", 3, 1, 3)]
    results = race.race([*runners, scripted("slow", 50)], budget_seconds=0, on_host=False)
    assert {name: x.seconds for name, x in results.items()} == {"a": 2, "b": 3, "slow": 50}
    assert order == [*"abb", "slow", *"abbabb"]


class Summing(Task):
    """A task that is quick to compile."""

    def initial_state(self, **sizes):
        return jnp.float32(1)

    def new_step(self):
        return lambda state, inputs, labels: (state + inputs[0].sum(), state * inputs[0].mean())


TINY = whole_runs.WholeRun(
    Summing(None, ("t",), lambda t: ((np.arange(t, dtype=np.float32),), X)),
    steps=8,
    ranges={"t": (3, 40)},
    sizes_in_words="lengths {t}",
    buckets=(64,),
)


def test_a_whole_run_counts_compilations_on_the_device(device, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sizes, "RUNS", {"tiny": TINY})
    flags = ["--only", "whole run", "--peers", "JAX", "--save", str(tmp_path / "figures.jsonl")]
    assert sizes.main(flags) == 0
    (run,) = Saved.load(tmp_path / "figures.jsonl").of_kind(Training)
    lengths = {each["t"] for each in TINY.sizes()}
    assert (run.compilations[JIT], run.compilations["buckets 64"]) == (len(lengths), 1)
    assert (set(run.warm_seconds), run.estimated_from) == ({OURS, JIT}, None)
    assert "tiny, 8 steps, lengths 3–40" in capsys.readouterr().out


def test_a_share_of_a_whole_run_is_marked_as_an_estimate():
    run = whole_runs.measure(TINY, "tiny", Settings(Device.of("cpu"), 0, ["JAX"]), share=0.25)
    assert run.estimated_from == 2
    assert TORCH not in run.seconds


def test_the_estimate_charges_a_compilation_only_for_a_new_size():
    # a, b and c took 9, 2 and 4 s. Then d and e are new, and a and d are not.
    total = whole_runs.extrapolate([9, 2, 0.5, 4], warm_step=0.25, sizes="abacdaed")
    assert total == 15.5 + 2 * 4 + 2 * 0.25


def result(label, group="op", summarized=False, **ratios):
    return Result(group, label, 1e-3, 0.5, 0, ratios, summarized=summarized)


@pytest.mark.parametrize(("on_gpu", "is_met"), [(False, [False]), (True, [True])])
def test_on_a_gpu_the_target_is_the_fastest_peer(on_gpu, is_met):
    workload = Workload("op", "x", None, {"PyTorch": 2})
    verdicts = targets.of_result(result("x", PyTorch=1.5, JAX=1.1, copy=0.5), workload, on_gpu)
    assert [verdict.is_met for verdict in verdicts] == is_met


def test_no_loss_is_rounded_up_to_a_tie():
    assert [ratio(x) for x in (0.999, 1.004, 0.456, 1234)] == ["0.99×", "1×", "0.46×", "1200×"]


def test_titles_are_unique():
    """A saved run finds a row by its title."""
    titles = [row.title for row in (*rows.workloads(), *rows.gpu_programs(), *sizes.parts(1))]
    assert len(set(titles)) == len(titles)


@pytest.fixture
def written(tmp_path):
    """Return a function that writes the page from some results, with `planned` ones missing."""

    def write(results, planned=()):
        figures, copy = tmp_path / "figures.jsonl", tmp_path / "page.md"
        copy.write_bytes(page.PAGE.read_bytes())
        plans = [Plan("ops", [*(x.title for x in results), *planned]), Plan("sizes", [])]
        records = [*plans, Plan("h100", ["program"]), Count("program", 7, 0, 3_000_000), *results]
        for record in [Machine("a processor", 2, None, "avx2", {"JAX": "1"}, []), *records]:
            append(figures, record)
        return page.main([str(figures), "--page", str(copy)]), copy

    return write


def test_the_page_has_medians_and_the_rows_that_lose(written):
    status, path = written(
        [
            result("wins", jnp=8, optax=3, PyTorch=2, copy=0.1),
            result("loses", jnp=4, PyTorch=0.5),
            result("loses too", jnp=0.7, PyTorch=6),
            *(result(x, "random", True, OpenCV=y) for x, y in [("p", 0.8), ("q", 0.6), ("r", 5)]),
        ]
    )
    text = path.read_text(encoding="utf-8")
    assert status == 0
    assert "| op | 3× (0.7) | 2× (0.5) |" in text
    assert "loses (0.5× PyTorch); loses too (0.7× JAX)" in text
    assert "2 rows, at worst q (0.6× OpenCV)" in text
    assert "wins (" not in text
    assert "| program | 7 | 3 |" in text
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_the_page_refuses_a_run_that_lacks_a_row(written):
    status, path = written([result("x", jnp=2)], planned=["op: y"])
    assert (status, path.read_bytes()) == (1, page.PAGE.read_bytes())


def test_the_published_page_comes_from_the_saved_run():
    saved, text = Saved.load(page.FIGURES), page.PAGE.read_text(encoding="utf-8")
    assert (page.gaps(saved), saved.machine.allocator_settings) == ([], [])
    assert page.fill(text, saved) == text
