import re
from pathlib import Path

import pytest

import shape_poly

ROOT = Path(shape_poly.__file__).parent
LAYERS = ["_algebra", "_proof", "_tracing", "_rules", "_cases", "_masking", "_bucketing"]
LAYERS += ["_serving", "_export"]


def sources(*layers):
    return {path: path.read_text() for layer in layers for path in (ROOT / layer).rglob("*.py")}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    for path, text in sources(layer).items():
        assert set(re.findall(r"^ *from shape_poly\.(\w+)", text, re.M)) <= allowed, path


def test_algebra_and_proofs_need_no_jax():
    for path, text in sources("_algebra", "_proof").items():
        assert not re.search(r"^ *(from|import) jax", text, re.M), path


def test_one_folder_leans_on_the_insides_of_jax_and_python():
    for path, text in sources(*LAYERS[LAYERS.index("_rules") :]).items():
        private = re.findall(r"(\w+)\._(?!replace\b)[a-z]", text)
        assert set(private) <= {"self", "shape_poly", "program", "result"}, path
        assert not re.search(r"sys\.modules|setattr\(|module_beside", text), path
