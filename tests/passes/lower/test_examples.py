import pytest

import convtool
from convtool.engine import cuda
from convtool.graph.export import export
from tests.helpers import assert_same_results
from tests.passes.lower import contrib_examples, standard_examples  # noqa: F401 - they register
from tests.passes.lower.examples import FAMILIES, side_by_side
from tests.passes.lower.lowered import lowered, unusual

REFUSED = {
    f"{family}-{name}": item
    for family, examples in FAMILIES.items()
    for name, item in examples.items()
    if item.rule
}
ASKED_ABOUT = {"RNN"}  # every runtime has it, but it is too rare to be listed as everyday


@pytest.mark.parametrize("name", REFUSED)
def test_lowering_keeps_the_values_and_leaves_only_everyday_nodes(name):
    item = REFUSED[name]
    graph = item.graph()
    result = lowered(graph, item.feed(0))
    assert_same_results(graph, result.graph, item.feed(1), 2e-5)
    assert result.counts[item.rule]
    assert not [node for node in unusual(result.graph) if node[0] not in ASKED_ABOUT]


def built(family, folder):
    graph, feeds = side_by_side(FAMILIES[family])
    export(graph).save(folder / "model.onnx")
    options = {"inputs": feeds, "precision": "fp32", "tf32": False, "cache": False}
    return convtool.build(folder / "model.onnx", folder / "model.engine", tolerance=1e-3, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_runtime_builds_what_was_lowered(family, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)  # running it is the next test's business
    record = built(family, tmp_path)
    assert record.engine.size > 0
    assert not record.withdrawn
    assert record.checks[0].errors


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_the_engine_gives_the_expected_values(family, tmp_path):
    check = built(family, tmp_path).checks[-1]
    assert check.subject == "engine"
    assert check.errors
    assert check.passed
