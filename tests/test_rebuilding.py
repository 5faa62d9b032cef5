"""What follows from a GPU's verdict. The engines are real; the verdicts are scripted."""

import math

import pytest

import convtool
from convtool import rebuilding
from convtool.engine import cuda
from convtool.engine.worker import Worker, WorkerDied
from convtool.record import Check
from tests.helpers import save_model, weights
from tests.passes.precision.test_mixed import BRIGHT, edges

IMAGE = {"x": weights(1, 3, 32, 32)}


def network(g, x):
    x = g.Relu(g.Conv(x, weights(16, 3, 3, 3), strides=[2, 2], pads=[1] * 4))
    for seed in range(4):
        x = g.Tanh(g.Conv(x, weights(16, 16, 1, 1, seed=seed, scale=0.2)))
    return x


@pytest.fixture
def build(tmp_path, monkeypatch):
    def run(*verdicts, function=network, inputs=IMAGE, precision="fp16"):
        left = list(verdicts)

        def check_engine(worker, plan, reference, tolerance):
            if isinstance(verdict := left.pop(0), Exception):
                raise verdict
            return Check("engine", "a GPU", tolerance, {"y": verdict})

        monkeypatch.setattr(cuda, "find_gpu", lambda: cuda.Gpu("a GPU", "sm89", "13.0"))
        monkeypatch.setattr(rebuilding, "check_engine", check_engine)
        model = save_model(tmp_path / "m.onnx", function, inputs["x"].shape)
        options = {"inputs": inputs, "precision": precision, "runtime": "rtx", "cache": False}
        record = convtool.build(model, tmp_path / "m.engine", **options)
        assert not left
        return record

    return run


def remedies(record):
    return [note.partition("rebuilt ")[2] for note in record.notes if "rebuilt" in note]


def test_an_engine_that_passes_is_built_once(build):
    record = build(0.009)
    assert not remedies(record) and not record.kept and "stem_as_space_to_depth" in record.rewrites


def test_each_refusal_keeps_more_layers_in_fp32(build):
    once, thrice = build(0.012, 0.009), build(0.012, 0.012, 0.012, 0.009)
    assert set() < once.kept.keys() < thrice.kept.keys()
    assert remedies(thrice) == ["with more layers in higher precision."] * 3


def test_the_fifth_refusal_fails_the_gate(build, tmp_path):
    with pytest.raises(convtool.GateError, match=r"error 0\.015"):
        build(0.02, 0.02, 0.02, 0.02, 0.015)
    assert not (tmp_path / "m.engine").exists()


def test_fp32_is_rebuilt_once_without_tf32(build):
    assert remedies(build(0.02, 1e-6, precision="fp32")) == ["without TF32."]
    with pytest.raises(convtool.GateError):
        build(0.02, 0.02, precision="fp32")


def test_a_gross_error_that_goes_with_the_speed_rewrites_costs_no_precision(build):
    record = build(math.inf, 0.001)
    assert remedies(record) == ["without the rewrites for speed."]
    assert not record.kept and "stem_as_space_to_depth" not in record.rewrites


def test_a_gross_error_that_stays_without_them_costs_no_rewrite(build):
    record = build(math.inf, math.inf, 0.001)
    assert record.kept and "stem_as_space_to_depth" in record.rewrites


def test_if_the_gpu_cannot_run_it_the_estimate_decides(build):
    record = build(convtool.MachineError("it does not load"), function=edges, inputs=BRIGHT)
    assert list(record.kept) == ["Conv_0"]
    assert sum("not checked on this GPU" in note for note in record.notes) == 1
    assert all(check.where == "CPU" for check in record.checks)


@pytest.fixture
def build_then_fail_to_run(tmp_path, monkeypatch):
    def run(failure):
        call = Worker.call

        def scripted(worker, function, *args, **kwargs):
            if function == "tasks.run":
                raise failure
            is_loading = function == "tasks.interface"
            return ["a GPU"] if is_loading else call(worker, function, *args, **kwargs)

        monkeypatch.setattr(cuda, "find_gpu", lambda: cuda.Gpu("a GPU", "sm89", "13.0"))
        monkeypatch.setattr(Worker, "call", scripted)
        model = save_model(tmp_path / "m.onnx", lambda g, x: g.Tanh(x), (2, 3))
        return convtool.build(model, tmp_path / "m.engine", runtime="rtx", cache=False, tf32=False)

    return run


@pytest.mark.parametrize("kind", [convtool.MachineError, WorkerDied])
def test_an_engine_that_loads_and_cannot_run_fails_the_gate(build_then_fail_to_run, tmp_path, kind):
    with pytest.raises(convtool.GateError, match="it does not run: no kernel"):
        build_then_fail_to_run(kind("no kernel"))
    assert not (tmp_path / "m.engine").exists()


def test_a_gpu_with_too_little_memory_is_not_the_engines_fault(build_then_fail_to_run):
    failure = convtool.MachineError("CUDA failed in cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY")
    record = build_then_fail_to_run(failure)
    assert record.engine and any("not checked on this GPU" in note for note in record.notes)
