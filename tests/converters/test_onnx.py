import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from convtool.converters import read_model
from convtool.graph import export as exporting
from convtool.graph.composite import label
from convtool.graph.export import export
from convtool.graph.schemas import NEWEST
from tests.helpers import convtool, weights
from tests.onnx_files import parsed, run_onnx, saved, through_all_passes

X = {"x": weights(2, 4)}
W = weights(4, 2048)  # large enough to be left on disk
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def dense(opset=17, shape="2, 4"):
    return parsed(
        f"m (float[{shape}] x) => (float[?, ?] y) {{ h = MatMul(x, w) y = Relu(h) }}", opset, w=W
    )


def ops(graph):
    return [label(node) for node in graph.nodes]


@pytest.mark.parametrize("opset", range(6, NEWEST + 1))
def test_every_opset(tmp_path, opset):
    path, output = saved(dense(opset), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    assert convtool("optimize", path, "-o", output).exit_code == 0
    np.testing.assert_allclose(
        run_onnx(onnx.load(output), X)[0], np.maximum(X["x"] @ W, 0), atol=1e-5
    )


@pytest.mark.parametrize("size", ["batch", "?", "-1"])
def test_ways_to_write_a_free_size(tmp_path, size):
    path = saved(dense(shape=f"{size}, 4"), tmp_path / "m.onnx")
    result = convtool("optimize", path, "-o", tmp_path / "out.onnx")
    assert "1 to 8" in result.output
    assert run_onnx(onnx.load(tmp_path / "out.onnx"), {"x": weights(7, 4)})[0].shape == (7, 2048)


def test_an_initializer_listed_as_an_input_is_a_weight(tmp_path):
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))
    graph = through_all_passes(saved(model, tmp_path / "m.onnx"), X)
    assert [tensor.name for tensor in graph.inputs] == ["x"]


@pytest.mark.parametrize("options", [{}, EXTERNAL])
def test_weights_are_views_of_their_file(tmp_path, options):
    large = weights(4, 2**17)
    model = parsed("m (float[2, 4] x) => (float[2, ?] y) { y = MatMul(x, w) }", w=large)
    read = read_model(saved(model, tmp_path / "m.onnx", **options))
    values = read.graph.nodes[0].known(1)
    np.testing.assert_array_equal(values, large)
    while not isinstance(values, np.memmap):
        values = values.base
    assert values.filename == read.files[-1]


def test_a_file_for_each_weight_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    path = saved(dense(), tmp_path / "m.onnx", **EXTERNAL | {"location": "data/w"})
    assert ops(through_all_passes(path, X)) == ["MatMul+Relu"]


def test_a_hugging_face_cache(tmp_path):
    saved(dense(), tmp_path / "blobs" / "m.onnx", **EXTERNAL)
    snapshot = tmp_path / "snapshots" / "0123" / "onnx"
    snapshot.mkdir(parents=True)
    for name, blob in {"m.onnx": "a1", "weights.bin": "b2"}.items():
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    np.testing.assert_array_equal(read_model(snapshot / "m.onnx").graph.nodes[0].known(1), W)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "my models/模型 1.onnx", "no extension"])
def test_file_names(tmp_path, name):
    path = saved(dense(), tmp_path / name, **EXTERNAL)
    assert convtool("optimize", path, "-o", tmp_path / "out.onnx").exit_code == 0


@pytest.mark.parametrize("shape", ["3x4", "3X4", "3,4"])
@pytest.mark.parametrize("name", ["input:0", "scope/x", "a=b", "图 像"])
def test_tensor_names_and_typed_shapes(tmp_path, name, shape):
    model = dense(shape="n, 4")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    np.savez(tmp_path / "in.npz", **{name: np.ones((3, 4))})
    arguments = [
        "--shape",
        f"{name}={shape}",
        "--inputs",
        tmp_path / "in.npz",
        "--precision",
        "fp32",
    ]
    result = convtool(
        "optimize", saved(model, tmp_path / "m.onnx"), "-o", tmp_path / "o.onnx", *arguments
    )
    assert result.exit_code == 0
    (given,) = onnx.load(tmp_path / "o.onnx").graph.input
    assert (given.name, given.type.tensor_type.shape.dim[0].dim_value) == (name, 3)


def test_local_functions_are_inlined(tmp_path):
    model = parsed("""m (float[2, 4] x) => (float[2, 4] y) { y = local.Twice<slope = 0.3>(x) }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Twice<slope>(a) => (c) { b = local.Once(a) c = LeakyRelu<alpha: float = @slope>(b) }
        <domain: "local", opset_import: ["": 17]>
        Once(a) => (c) { b = Sigmoid(a) c = Mul(a, b) }""")
    assert ops(through_all_passes(saved(model, tmp_path / "m.onnx"), X)) == ["Swish", "LeakyRelu"]


def test_nodes_in_any_order(tmp_path):
    model = parsed("m (float[2] x) => (float[2] y) { y = Exp(b) b = Neg(a) a = Abs(x) }")
    assert ops(read_model(saved(model, tmp_path / "m.onnx")).graph) == ["Abs", "Neg", "Exp"]


def test_every_kind_of_constant(tmp_path):
    model = parsed("""m (float[2, 4] x) => (float[4, 2] y) {
        a = Constant<value_float = 2.0>() b = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>()
        s = Constant<value_ints = [4, 2]>() h = Sum(x, a, b, sparse) y = Reshape(h, s) }""")
    values = numpy_helper.from_array(np.float32([5, 6]), "sparse")
    indices = numpy_helper.from_array(np.int64([1, 7]), "indices")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 4]))
    through_all_passes(saved(model, tmp_path / "m.onnx"), X)


def test_outputs_that_are_inputs_constants_or_copies(tmp_path):
    model = parsed(
        """m (float[2, 4] x)
        => (float[2, 4] x, float[4, 2048] w, float[2, 4] a, float[2, 4] b, int64[2] s)
        { a = Relu(x) b = Identity(a) s = Shape(x) }""",
        w=W,
    )
    graph = through_all_passes(saved(model, tmp_path / "m.onnx"), X)
    assert [tensor.name for tensor in graph.outputs[1:]] == ["w", "a", "b", "s"]


BRANCHES = """m (float[2, 4] x, bool c) => (float[2, 4] y) {
    h = MatMul(x, w)
    y = If(c) <then_branch = t () => (float[2, 4] a) { s = Sigmoid(h) a = Mul(h, s) },
               else_branch = e () => (float[2, 4] b) { b = Identity(x) }> }"""


@pytest.mark.parametrize("condition", [True, False])
def test_branches_are_rewritten_too(tmp_path, condition):
    path = saved(parsed(BRANCHES, w=weights(4, 4)), tmp_path / "m.onnx")
    graph = through_all_passes(path, X | {"c": np.array(condition)})
    assert "Swish" in [label(node) for node in graph.walk()]


def test_a_branch_may_return_an_outer_tensor(tmp_path):
    model = parsed(BRANCHES, w=weights(4, 4))
    branch = model.graph.node[1].attribute[1].g
    branch.output[0].name = "h"
    del branch.node[:]
    written = export(read_model(saved(model, tmp_path / "m.onnx")).graph).whole()
    (result,) = run_onnx(written, X | {"c": np.array(False)})
    np.testing.assert_allclose(result, X["x"] @ weights(4, 4), atol=1e-5)


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ("h = MatMul(x, w)", "r = Relu(h)"),
        ("h = MatMul(x, w)", "r = Mul(h, two)"),
        ("h = Mul(x, two)", "r = MatMul(h, w)"),
        ("g = Sigmoid(x) h = Mul(x, g)", "r = Mul(h, two)"),
    ],
)
def test_no_work_crosses_the_edge_of_a_loop(tmp_path, outside, inside):
    text = f"""m (float[2, 4] x, int64 trips)
        => (float[2, 4] y, float[?, 2, 4] each, int64[1] count) {{
        {outside}
        y, each, sums = Loop(trips, , x) <body = b (int64 i, bool go, float[2, 4] old)
            => (bool more, float[2, 4] new, float[2, 4] r, float total)
            {{ more = Identity(go) {inside} new = Add(old, r)
               total = ReduceSum<keepdims = 0>(new) }}>
        count = Shape(sums) }}"""
    model = parsed(text, w=weights(4, 4), two=np.float32(2))
    graph = through_all_passes(saved(model, tmp_path / "m.onnx"), X | {"trips": np.array(3)})
    (loop,) = (node for node in graph.nodes if node.bodies)
    assert inside.split()[2].partition("(")[0] in ops(loop.bodies[0])


def test_metadata_survives(tmp_path):
    model = dense()
    model.producer_name, model.model_version, model.doc_string = "trainer", 7, "about"
    model.graph.doc_string = "the graph"
    parts = [model, model.graph, model.graph.node[0], model.graph.input[0], model.graph.output[0]]
    for index, part in enumerate(parts):
        part.metadata_props.add(key="labels", value=f"猫 {index}")
    model.graph.node[0].doc_string = "the first layer"
    convtool("optimize", saved(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx")
    out = onnx.load(tmp_path / "out.onnx")
    assert (out.producer_name, out.model_version, out.doc_string) == ("trainer", 7, "about")
    assert (out.graph.doc_string, out.graph.node[0].doc_string) == ("the graph", "the first layer")
    parts = [out, out.graph, out.graph.node[0], out.graph.input[0], out.graph.output[0]]
    assert [part.metadata_props[0].value for part in parts] == [f"猫 {i}" for i in range(5)]


@pytest.mark.parametrize("dtype", ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "INT4", "UINT8", "BOOL"])
@pytest.mark.parametrize("options", [{}, EXTERNAL])
def test_weights_of_every_width_round_trip(tmp_path, dtype, options):
    values = (np.arange(40001) % 7).astype(
        helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype))
    )
    model = parsed(
        "m (float[1] x) => (float[?] y) { c = Cast<to = 1>(w) y = Add(x, c) }", 21, w=values
    )
    export(read_model(saved(model, tmp_path / "m.onnx", **options)).graph).save(
        tmp_path / "out.onnx"
    )
    (written,) = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert written.raw_data == numpy_helper.from_array(values).raw_data


def test_a_model_over_the_protobuf_limit_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "PROTOBUF_LIMIT", W.nbytes)
    result = convtool("optimize", saved(dense(), tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx")
    assert result.exit_code == 0
    assert (tmp_path / "out.onnx.data").stat().st_size == W.nbytes
    through_all_passes(tmp_path / "out.onnx", X)


def test_onnx_runtime_is_not_imported_without_a_check(tmp_path):
    script = """import sys, convtool
convtool.optimize(*sys.argv[1:], verify=False)
sys.exit("onnxruntime" in sys.modules)"""
    paths = [saved(dense(), tmp_path / "m.onnx"), tmp_path / "out.onnx"]
    assert subprocess.run([sys.executable, "-c", script, *paths]).returncode == 0
