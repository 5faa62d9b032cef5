"""Finding a model's files, and refusing broken ones."""

import json
import mmap
import pickle
import subprocess
import sys

import numpy as np
import pytest

import convtool
from convtool.graph.execute import Executable
from convtool.model_paths import locate
from tests.converters.paddle import recorded
from tests.converters.paddle.programs import op, program, record, save
from tests.helpers import convtool as run_command
from tests.helpers import weights

OPS = [op("matmul_v2", "X=x Y=w_2", "t"), op("elementwise_add", "X=t Y=w_10")]
WEIGHTS = {"w_2": weights(3, 4), "w_10": weights(4)}
GRAPH = program(OPS, {"x": (-1, 3)}, WEIGHTS)
COMBINED = record(WEIGHTS["w_10"]) + record(WEIGHTS["w_2"])
CONFIG = """\
Global:
  model_name: 模型
Hpi:
  backend_configs:
    paddle_infer:
      trt_dynamic_shapes: &id001
        x:
        - [1, 3]
        - [2, 3]
        - - 5
          - 3
    tensorrt:
      dynamic_shapes: *id001
PostProcess:
  character_dict:
  - =
  - !!python/object/apply:builtins.print [never]
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def refusal(path, exit_code=2):
    result = run_command("optimize", path, "-o", path.parent / "never.onnx")
    assert result.exit_code == exit_code, result.output
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    "files",
    [
        {
            "inference.pdmodel": GRAPH,
            "inference.pdiparams": COMBINED,
            "inference.pdiparams.info": b"?",
        },
        {"MODEL.PDMODEL": GRAPH, "Model.PdiParams": COMBINED, "inference.yml": b"Global: {}"},
        {"__model__": GRAPH, "__params__": COMBINED},
        {"model": GRAPH, "params": COMBINED},
        {"__model__": GRAPH, **{name: record(values) for name, values in WEIGHTS.items()}},
    ],
    ids=" ".join,
)
def test_the_folder_or_any_file_gives_the_model(files, tmp_path):
    folder, x = write(tmp_path / "文字 det", files), weights(2, 3)
    for path in [folder, *folder.iterdir()]:
        model = convtool.load(path)
        (y,) = Executable(model.graph)({"x": x})
        np.testing.assert_allclose(y, x @ WEIGHTS["w_2"] + WEIGHTS["w_10"], rtol=1e-5)
        assert set(model.files) == set(locate(path).files)
        assert locate(path).name == "文字 det"


def test_locating_imports_nothing_heavy():
    code = "import sys, convtool.model_paths; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_pir_is_found_among_other_json_and_read_with_a_byte_order_mark(tmp_path):
    folder = recorded.unpack("pir4/products-free", tmp_path)
    graph = folder / "model.json"
    graph.write_text(
        json.dumps(json.loads(graph.read_text()), indent=2), "utf-8-sig", newline="\r\n"
    )
    write(folder, {"config.json": b"{}", "model.engine.json": b"{}", "model.onnx": b""})
    inputs, expected = recorded.values(folder)
    for path in (folder, folder / "model.pdiparams", folder / "config.json"):
        recorded.assert_match(Executable(convtool.load(path).graph)(inputs), expected)


def test_links_into_a_hugging_face_cache_are_followed(tmp_path):
    write(tmp_path / "blobs", {"a": GRAPH, "b": COMBINED})
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    (snapshot / "inference.pdmodel").symlink_to("../../blobs/a")
    (snapshot / "inference.pdiparams").symlink_to("../../blobs/b")
    assert [node.op for node in convtool.load(snapshot).graph.nodes] == ["MatMul", "Add"]


def test_large_weights_are_views_of_the_file(tmp_path):
    save(tmp_path, [op("matmul_v2", "X=x Y=w")], {"x": (1, 256)}, w=weights(256, 2048))
    values = convtool.load(tmp_path).graph.nodes[0].inputs[1].values
    while isinstance(values, np.ndarray):
        values = values.base
    assert isinstance(values, mmap.mmap)


def test_nodes_carry_the_names_of_paddle_layers(tmp_path):
    graph = convtool.load(recorded.unpack("legacy/convolution-free", tmp_path)).graph
    assert graph.nodes[0].origin == ("conv2d_0.tmp_0",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_shapes_come_from_inference_yml_however_it_was_saved(encoding, newline, tmp_path):
    write(tmp_path, {"m.pdmodel": GRAPH, "m.pdiparams": COMBINED})
    (tmp_path / "Inference.YML").write_text(CONFIG, encoding, newline=newline)
    (port,) = convtool.optimize(tmp_path, tmp_path / "m.onnx", verify=False).inputs
    assert port.shape == "1x3:2x3:5x3"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CONFIG.encode("gbk"), "UTF-8"),
        (b"a: [", "no valid YAML"),
        (CONFIG.replace("- [2, 3]", "").encode(), "min, opt and max"),
        (CONFIG.replace("[2, 3]", "[two, 3]").encode(), "min, opt and max"),
        (b"[" * 200_000, "nest"),
    ],
    ids=range(5),
)
def test_a_broken_inference_yml_is_named(content, cause, tmp_path):
    write(tmp_path, {"m.pdmodel": GRAPH, "m.pdiparams": COMBINED, "inference.yml": content})
    message = refusal(tmp_path)
    assert "inference.yml" in message and cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (COMBINED[:-1], "ends within the weight 'w_2'"),
        (record(WEIGHTS["w_10"]), "ends before the weight 'w_2'"),
        (COMBINED[:15], "cut off"),
        (COMBINED + b"\0", "follow the last weight"),
        (record(WEIGHTS["w_2"]) + record(WEIGHTS["w_10"]), "should be float32 4, not float32 3x4"),
        (record(np.int32([1] * 4)) + record(WEIGHTS["w_2"]), "not int32 4"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (pickle.dumps(WEIGHTS), "pickled"),
        (None, "missing"),
    ],
    ids=range(10),
)
def test_weights_that_do_not_fit_are_named(content, cause, tmp_path):
    write(tmp_path, {"m.pdmodel": GRAPH} | ({} if content is None else {"m.pdiparams": content}))
    message = refusal(tmp_path)
    assert "m.pdiparams" in message and cause in message


@pytest.mark.parametrize("name", ["../secret", "..\\secret", "{tmp}/secret"])
def test_a_weight_name_cannot_leave_the_folder(name, tmp_path):
    name, values = name.format(tmp=tmp_path), weights(3)
    graph = program([op("relu", f"X={name}")], {}, {name: values})
    write(tmp_path, {"secret": record(values), "model/__model__": graph})
    message = refusal(tmp_path / "model")
    assert "__model__" in message and "outside its folder" in message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"best.pdparams": pickle.dumps({})}, "paddle.jit.save"),
        ({"m.pdiparams": COMBINED}, "its graph m.json or m.pdmodel"),
        ({"m.pdmodel": GRAPH[:-9]}, "cut off"),
        ({"m.pdmodel": b"<!DOCTYPE html>"}, "web page"),
        ({"m.json": b'{"base_code": {"magic": "pir", "version": 5}}'}, "PIR version 5"),
        ({"m.json": b'{"base_code": {"magic": "pir", "ver'}, "cut off"),
        ({"m.json": b'{"base_code":' + b"[" * 100_000}, "damaged"),
        ({"m.nb": b"\2\0"}, "Paddle-Lite"),
    ],
    ids=range(8),
)
def test_what_is_no_inference_model_says_why(files, cause, tmp_path):
    (name,) = files
    for path in (write(tmp_path, files), tmp_path / name):
        message = refusal(path)
        assert name in message and cause in message


def test_a_folder_with_several_models_or_none(tmp_path):
    assert "holds no" in refusal(tmp_path)
    write(tmp_path, {"det.pdmodel": GRAPH, "rec.pdmodel": GRAPH})
    assert "det.pdmodel, rec.pdmodel" in refusal(tmp_path)


def test_all_unknown_operators_are_listed_at_once(tmp_path):
    ops = [op("warp", "X=x", "a"), op("relu", "X=a", "b"), op("beam_search", "X=b")]
    message = refusal(save(tmp_path, ops, {"x": (2,)}), 3)
    assert "a (warp)" in message and "y (beam_search)" in message and "relu" not in message


def test_all_unsupported_uses_are_listed_at_once(tmp_path):
    ops = [
        op("relu", "X=x Gate=x", "a"),
        op("fusion_elementwise_add_activation", "X=x Y=x", act_type="odd"),
    ]
    message = refusal(save(tmp_path, ops, {"x": (2,)}), 3)
    assert "its input gate" in message and "activation 'odd'" in message
