"""Which cases a run takes, and which of them XLA optimises. BUILD.md describes the options."""

import os
import zlib

import jax
import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no XLA optimisations, no slow tests")
    parser.addoption("--optimize-every", type=int, help="with --quick, optimise every Nth group")
    parser.addoption("--every", type=int, default=1, help="run every Nth case")
    parser.addoption("--sample", type=int, default=0, help="which cases and groups those are")
    parser.addoption("--whole", action="store_true", help="run all cases of the sampled tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out with --quick")
    config.addinivalue_line("markers", "sampled(n): runs every nth case, unless --whole is given")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    items[:] = sorted(sample_of(items, config), key=group_of)
    for item in items:
        if item.path.parent.name != "manual":
            item.add_marker(pytest.mark.xdist_group(group_of(item)))


def sample_of(items, config):
    """Successive values of `--sample` take turns, so that n of them cover all cases."""
    is_whole = config.getoption("whole") or os.environ.get("JAXDIST_THOROUGH")
    for number, item in enumerate(items, config.getoption("sample")):
        mark = None if is_whole else item.get_closest_marker("sampled")
        if number % (config.getoption("every") * (mark.args[0] if mark else 1)) == 0:
            yield item


def group_of(item):
    """The tests of one op, or of one file, run together and share compiled programs."""
    op = item.callspec.params.get("op") if hasattr(item, "callspec") else None
    return getattr(op, "name", f"{item.path.parent.name}.{item.path.stem}")


def is_optimized(item):
    option = item.config.getoption
    turn = zlib.crc32(group_of(item).encode()) + option("sample")
    has_turn = option("optimize_every") and turn % option("optimize_every") == 0
    return bool(has_turn or not option("quick"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    jax.config.update("jax_disable_most_optimizations", not is_optimized(item))


def pytest_runtest_teardown(item, nextitem):
    if nextitem and group_of(nextitem) != group_of(item):
        jax.clear_caches()  # kept to the end, the programs would take several gigabytes


@pytest.fixture
def optimized(request):
    """For tests of large inputs, and of rounding that the optimiser could change."""
    if not is_optimized(request.node):
        pytest.skip("needs XLA's optimisations")
