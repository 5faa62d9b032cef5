import runpy
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def test_the_operator_page_is_current():
    expected = runpy.run_path(str(DOCS / "make_operators.py"))["page"]()
    assert "`multiclass_nms3`" in expected and "## MNN" in expected
    assert (DOCS / "operators.md").read_text("utf-8") == expected, "run docs/make_operators.py"
