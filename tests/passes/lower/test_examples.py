import numpy as np
import pytest

import convtool
from convtool import pipeline
from convtool.engine import cuda
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.graph.export import export
from convtool.options import Options
from convtool.progress import Progress
from tests.helpers import assert_same_results, save_model, weights
from tests.passes.lower import contrib_examples, standard_examples  # noqa: F401 - they register
from tests.passes.lower.contrib_examples import ms
from tests.passes.lower.examples import FAMILIES, integers, side_by_side
from tests.passes.lower.lowered import lowered, unusual

REFUSED = {
    f"{family}-{name}": item
    for family, examples in FAMILIES.items()
    for name, item in examples.items()
    if item.rule
}
# On Hopper cards, TensorRT-RTX 1.6 finds no kernel for these attentions if they share an engine.
APART = "contrib_attention"
ENGINES = {family: examples for family, examples in FAMILIES.items() if family != APART}
ENGINES |= {f"{APART}-{name}": {name: item} for name, item in FAMILIES[APART].items()}
ASKED_ABOUT = {"RNN"}  # every runtime has it, but it is too rare to be listed as everyday


@pytest.mark.parametrize("name", REFUSED)
def test_lowering_keeps_the_values_and_leaves_only_everyday_nodes(name):
    item = REFUSED[name]
    graph = item.graph()
    result = lowered(graph, item.feed(0))
    assert_same_results(graph, result.graph, item.feed(1), 2e-5)
    assert result.counts[item.rule]
    assert not [node for node in unusual(result.graph) if node[0] not in ASKED_ABOUT]


def built(examples, folder):
    """Past the gates, so that a failure shows every output that is wrong."""
    graph, feeds = side_by_side(examples)
    export(graph).save(folder / "model.onnx")
    model = convtool.load(folder / "model.onnx")
    options = Options(inputs=feeds, precision="fp32", tf32=False)
    with Worker(choose_runtime()) as worker:
        return pipeline.build(model, options, worker, Progress(None), folder / "plan").record


def wrong_outputs(check, tolerance):
    assert check.errors, check.caveats
    return {name: error for name, error in check.errors.items() if not error <= tolerance}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_runtime_builds_what_was_lowered(family, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)  # running it is the next test's business
    record = built(FAMILIES[family], tmp_path)
    assert not wrong_outputs(record.checks[0], 2e-5)
    assert not record.withdrawn
    assert record.engine.size > 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENGINES)
def test_the_engine_gives_the_expected_values(name, tmp_path):
    record = built(ENGINES[name], tmp_path)
    assert record.checks[-1].subject == "engine", record.notes[-1:]
    assert not wrong_outputs(record.checks[-1], 1e-3)


@pytest.mark.gpu
def test_an_engine_that_the_runtime_cannot_run_is_not_left_unchecked(tmp_path):
    check = built(FAMILIES[APART], tmp_path).checks[-1]
    assert check.subject == "engine"
    assert check.passed or any("it does not run" in caveat for caveat in check.caveats)


def four_bit_product(folder):
    def model(g, x):
        scales = np.abs(weights(64 * 2, scale=0.05)).astype(np.float16)
        operands = x, integers(np.uint8, 64, 2, 32), scales
        (y,) = ms(g, "MatMulNBits", *operands, K=128, N=64, bits=4, block_size=64)
        y.dtype = x.dtype
        return y

    path = save_model(folder / "model.onnx", model, (np.float16, (3, 128)))
    return convtool.build(path, folder / "model.engine", cache=False)


def test_four_bit_weights_stay_four_bits_in_half_precision(tmp_path):
    record = four_bit_product(tmp_path)
    assert record.layers[0].inputs[0].dtype == "int4"
    assert record.checks[0].errors["y"] < 2e-3


@pytest.mark.gpu
def test_the_engine_multiplies_by_four_bit_weights(tmp_path):
    check = four_bit_product(tmp_path).checks[-1]
    assert check.subject == "engine"
    assert check.error < 5e-3
