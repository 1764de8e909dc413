import re
from pathlib import Path

import shape_poly


def test_imports_follow_the_order_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    table = page.partition("## shape_poly")[2].partition("## jaxdist")[0]
    order = re.findall(r"`(_\w+)`", table)
    sources = {path.stem: path for path in Path(shape_poly.__file__).parent.glob("_[a-z]*.py")}
    assert sorted(order) == sorted(sources)
    for index, module in enumerate(order):
        imported = re.findall(r"from shape_poly(?:\.| import )(_\w+)", sources[module].read_text())
        assert set(imported) <= set(order[:index]), module
