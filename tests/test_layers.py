"""How jaxdist is put together. tests/shapes/test_layers.py does the same for shape_poly."""

import ast
from collections import Counter
from pathlib import Path

import pytest
from jax.interpreters import ad

import jaxdist
from jaxdist._core.lowering import Op

pytestmark = pytest.mark.once
ROOT = Path(jaxdist.__file__).parent

# The parts of a package, lowest first. Each imports only from itself and from earlier lines.
LAYERS = {
    "jaxdist": ["_native", "_core", "_arithmetic", "_probability", "_image _categorical"],
    "jaxdist._probability": [
        "rows",
        "likelihood sampling truncation loss summaries divergences tempering building_blocks",
        "categorical conversions",
    ],
    "jaxdist._arithmetic": ["average conv rounding"],
    "jaxdist._image": ["filters", "resize warp normalization", "crop roi"],
}


def parts_imported(path, package):
    """Return the modules and folders directly under `package` that a file imports from."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    inside = (name.removeprefix(f"{package}.") for name in names if name.startswith(f"{package}."))
    return {name.partition(".")[0] for name in inside}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    folder = ROOT.parent.joinpath(*package.split("."))
    level = {part: i for i, line in enumerate(LAYERS[package]) for part in line.split()}
    files = {
        path: path.relative_to(folder).with_suffix("").parts[0] for path in folder.rglob("*.py")
    }
    assert set(files.values()) - {"__init__", "__main__"} == set(level)
    for path, part in files.items():
        if part in level:
            others = parts_imported(path, package) - {part}
            assert {other for other in others if level[other] >= level[part]} == set(), path


def test_no_primitive_shares_its_name():
    """A jaxpr and an error message show the name alone. JAX's and shape_poly's count too."""
    rules = ad.primitive_jvps.items()
    ours = [p.name for p, rule in rules if isinstance(getattr(rule, "__self__", None), Op)]
    uses = Counter(primitive.name for primitive, _ in rules)
    assert {"draw", "pick_classes_transpose", "grid_sample"} <= set(ours)
    assert [name for name in ours if uses[name] > 1] == []


@pytest.mark.parametrize("package", ["_arithmetic", "_probability", "_image"])
def test_a_family_declares_its_primitives_in_one_file(package):
    declaring = {
        path.relative_to(ROOT / package).parts[1:]
        for path in (ROOT / package).rglob("*.py")
        if {"Op", "LinearOp"} & parts_imported(path, "jaxdist._core.lowering")
    }
    assert declaring == {("primitives.py",)}
