"""Real engines that hold the plugins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import convtool
from convtool.engine import plugins
from convtool.engine.runtime import RTX, choose_runtime
from convtool.options import PLUGINS
from convtool.plugins import compiler
from convtool.plugins.spec import GELU, PRELU, Spec
from tests import helpers
from tests.helpers import save_model, weights
from tests.plugins.driving import create, describe, recreated, serialized_fields

SHAPES = {"static": (2, 8, 6, 16), "dynamic": ("n", 8, 6, 16)}
SLOPES = {"all": (1,), "channel": (8, 1, 1), "element": (8, 6, 16)}
PRECISIONS = {
    "fp32": ("fp32", False, "fp32"),
    "fp16": ("fp16", False, "fp16"),
    "bf16": ("bf16", False, "bf16"),
    "fp32-in-fp16": ("fp16", True, "fp32"),
}


def every_mode(g, x):
    """Both GELUs and the three PReLUs, each alone, after a bias and after an Add."""
    activations = [
        *(lambda y, kind=kind: g.Gelu(y, approximate=kind) for kind in ("none", "tanh")),
        *(lambda y, shape=shape: g.PRelu(y, weights(*shape)) for shape in SLOPES.values()),
    ]
    results = []
    for seed, activate in enumerate(activations):
        a, b, c = (g.MatMul(x, weights(16, 16, seed=3 * seed + i, scale=0.3)) for i in range(3))
        results += map(activate, [a, g.Add(b, weights(16, seed=seed)), g.Add(c, x)])
    return results


EVERY_SPEC = [
    spec
    for addend in [(), (3, 4), (0, 4)]
    for spec in [
        *(Spec(GELU, tanh, addend) for tanh in (False, True)),
        *(Spec(PRELU, False, addend, slopes) for slopes in [(0, 0), (1, 2), (1, 4)]),
    ]
]


def specs_in(path):
    return [
        Spec.from_fields(node.op_type, {field.name: field.ints for field in node.attribute})
        for node in onnx.load(path).graph.node
        if node.op_type in (GELU, PRELU)
    ]


def build_every_mode(folder, shape, precision, **options):
    model = save_model(folder / "m.onnx", every_mode, shape)
    options |= {"plugins": PLUGINS, "precision": precision, "save_onnx": folder / "built.onnx"}
    return convtool.build(model, folder / "m.engine", **options)


@pytest.mark.usefixtures("runtime_with_plugins")
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(("precision", "in_fp32", "expected"), PRECISIONS.values(), ids=PRECISIONS)
def test_every_mode_builds(tmp_path, shape, precision, in_fp32, expected):
    record = build_every_mode(tmp_path, shape, precision, plugins_fp32=in_fp32)
    built = specs_in(tmp_path / "built.onnx")
    assert len(built) == len(EVERY_SPEC)
    # In reduced precision, tanh may stand in for erf.
    assert set(built) >= {s for s in EVERY_SPEC if precision == "fp32" or s.tanh or s.slope_axes}
    assert {layer.precision for layer in record.layers if "Convtool" in layer.op} == {expected}
    assert "plugins" in [check.subject for check in record.checks]
    plan = (tmp_path / "m.engine").read_bytes()
    assert all(word.encode() in plan for word in (GELU, PRELU, "slope_axes", "addend_axes"))
    if precision == "fp32":
        assert all(weights(*slopes).tobytes() in plan for slopes in SLOPES.values())


@pytest.mark.usefixtures("runtime_with_plugins")
@pytest.mark.parametrize("shape", ["2x4x3x5", "1x4x3x5:2x4x3x5:9x4x3x5"], ids=SHAPES)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("name", ["legacy.pdmodel", "pir.json"])
def test_every_mode_builds_from_paddle(tmp_path, name, precision, shape):
    record = convtool.build(
        Path(__file__).parent / "paddle" / name,
        tmp_path / "m.engine",
        plugins=PLUGINS,
        precision=precision,
        shape={"x": shape},
        save_onnx=tmp_path / "built.onnx",
    )
    first, *rest = specs_in(tmp_path / "built.onnx")
    assert first == Spec(GELU, tanh=first.tanh and precision != "fp32", addend_axes=(3, 4))
    assert rest == [
        Spec(GELU, tanh=True),
        Spec(PRELU, slope_axes=(0, 0)),
        Spec(PRELU, addend_axes=(0, 4), slope_axes=(1, 2)),
        Spec(PRELU, slope_axes=(1, 4)),
    ]
    layers = [layer for layer in record.layers if "Convtool" in layer.op]
    assert {layer.precision for layer in layers} == {precision}
    assert layers[-1].outputs[0].shape == "2x4x3x5"  # earlier ones may be padded to 8 columns
    assert record.engine.plugins == ["gelu", "prelu"]
    assert PRELU.encode() in (tmp_path / "m.engine").read_bytes()


@pytest.mark.usefixtures("runtime_with_plugins")
def test_the_command_says_that_the_engine_needs_registering(tmp_path):
    model = save_model(tmp_path / "m.onnx", lambda g, x: g.Gelu(x), ("n", "length", 8))
    engine, shape = tmp_path / "m.engine", "x=1x1x8:2x4x8:4x9x8"
    result = helpers.convtool("build", model, "-o", engine, "--plugins", "gelu", "--shape", shape)
    assert result.exit_code == 0, result.output
    assert "register_plugins" in result.stdout
    assert json.loads((tmp_path / "m.engine.json").read_text())["engine"]["plugins"] == ["gelu"]


def test_a_model_without_such_layers_needs_no_plugins(tmp_path):
    model = save_model(tmp_path / "m.onnx", lambda g, x: g.Relu(x), (2, 8))
    record = convtool.build(model, tmp_path / "m.engine", plugins=["gelu"])
    assert record.engine.plugins == []
    assert any("--plugins gelu changed nothing" in note for note in record.notes)


def test_a_runtime_that_imports_no_plugins_exits_5(tmp_path):
    if plugins.imports_plugins(choose_runtime()):
        pytest.skip("needs TensorRT-RTX 1.6")
    model = save_model(tmp_path / "m.onnx", lambda g, x: g.Gelu(x), (2, 8))
    result = helpers.convtool("build", model, "-o", tmp_path / "m.engine", "--plugins", "gelu")
    assert result.exit_code == 5
    assert "imports no plugins" in result.stderr
    assert not (tmp_path / "m.engine").exists()


def test_loading_registers_the_plugins_only_if_the_plan_names_them(monkeypatch):
    monkeypatch.setattr(RTX.load(), "__version__", "1.6.1.120")
    plugins.register_plugins_for(RTX, b"a plan of native layers")
    with pytest.raises(convtool.MachineError, match=r"1\.6\.1\.120 imports no plugins"):
        plugins.register_plugins_for(RTX, b"a plan with ConvtoolPrelu")


def test_the_documented_call_registers_both_and_may_be_repeated(runtime_with_plugins, monkeypatch):
    monkeypatch.setattr(compiler, "require_nvrtc", lambda: None)
    convtool.register_plugins()
    convtool.register_plugins(runtime_with_plugins.name)
    registry = runtime_with_plugins.load().get_plugin_registry()
    assert [registry.get_creator(name, "1", "").name for name in (GELU, PRELU)] == [GELU, PRELU]
    with pytest.raises(convtool.InputError, match="must be one of tensorrt, rtx"):
        convtool.register_plugins("trt")


@pytest.mark.usefixtures("runtime_with_plugins")
def test_a_missing_nvrtc_is_reported_before_tensorrt_needs_it():
    code = "import sys, convtool; sys.modules['cuda.bindings'] = None; convtool.register_plugins()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MachineError: convtool's plugins need NVRTC" in result.stderr


def test_the_library_link_goes_before_the_users_own_path(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/mine")
    if not (environment := plugins.worker_environment(RTX)):
        pytest.skip("needs TensorRT-RTX from its Linux wheel")
    folder, rest = environment["LD_LIBRARY_PATH"].split(os.pathsep)
    assert rest == "/opt/mine"
    assert Path(folder, "libtensorrt_rtx.so").resolve(strict=True).parent.name.endswith("_libs")


def test_the_fields_of_version_1_keep_their_meaning():
    """Engines hold these, so a change needs a new plugin version."""
    for name, fields, spec in [
        (GELU, {"approximate": [0]}, Spec(GELU)),
        (GELU, {"approximate": [1], "addend_axes": [2, 3]}, Spec(GELU, True, (2, 3))),
        (PRELU, {"slope_axes": [1, 2], "addend_axes": [0, 4]}, Spec(PRELU, False, (0, 4), (1, 2))),
    ]:
        plugin = create(name, fields, "RUNTIME")
        assert (plugin.plugin_version, plugin.spec) == ("1", spec)
        assert serialized_fields(plugin) == fields


def test_a_plugin_takes_one_float_type_in_linear_layout():
    trt, plugin = choose_runtime().load(), recreated(Spec(PRELU, slope_axes=(0, 0)))
    tensors = [trt.DynamicPluginTensorDesc() for _ in range(3)]
    for tensor, dtype in zip(tensors, [np.float16, np.float16, np.float32], strict=True):
        tensor.desc = describe((1,), dtype)
    takes = [plugin.supports_format_combination(at, tensors, 2) for at in range(3)]
    assert takes == [True, True, False]
    assert not plugin.supports_format_combination(0, tensors, 1)
    tensors[0].desc.format = trt.TensorFormat.CHW2
    assert not plugin.supports_format_combination(0, tensors, 2)


@pytest.mark.gpu
@pytest.mark.usefixtures("runtime_with_plugins")
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_tensorrt_runs_an_engine_that_holds_the_plugins(tmp_path, shape, precision):
    plain = save_model(tmp_path / "plain.onnx", lambda g, x: g.Relu(x), (2, 8))
    convtool.build(plain, tmp_path / "plain.engine", verify=False)
    try:
        convtool.run(tmp_path / "plain.engine")
    except convtool.MachineError as error:
        pytest.skip(f"this runtime imports plugins, but runs no engine on this GPU: {error}")
    build_every_mode(tmp_path, shape, precision)
    engine = tmp_path / "m.engine"
    check = convtool.verify(engine, tmp_path / "m.onnx")  # in a process that did not build it
    assert check.passed and len(check.errors) == len(EVERY_SPEC)
    assert convtool.bench(engine, runs=5).cuda_graph
    x = weights(*SHAPES["static"])
    (expected,) = convtool.run(engine, {"x": x})
    np.testing.assert_array_equal(convtool.load_engine(engine).run({"x": x})["y"], expected["y"])
