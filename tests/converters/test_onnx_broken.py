import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from convtool.converters.onnx import MOST_NESTING
from convtool.graph.schemas import NEWEST
from tests.helpers import convtool, weights
from tests.onnx_files import parsed, saved

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9000\n"


def dense(opset=17, columns=2048):
    text = "m (float[2, 4] x) => (float[2, ?] y) { y = MatMul(x, w) }"
    return parsed(text, opset, w=weights(4, columns))


def assert_refused(path, cause, named=None):
    output = path.with_name("out.onnx")
    result = convtool("optimize", path, "-o", output)
    assert result.exit_code == 2
    assert (named or path).name in result.stderr
    assert cause in result.stderr
    assert not output.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>", "web page"),
        (POINTER, "git lfs pull"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "pickled checkpoint"),
        (b"Entry not found", "no ONNX model"),
        (dense().SerializeToString()[:20000], "cut off"),
        (dense().SerializeToString()[:2], "cut off"),
        (dense(NEWEST + 1).SerializeToString(), f"opset {NEWEST + 1}"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(tmp_path / "m.onnx", cause)


def test_a_pytorch_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    assert_refused(tmp_path / "m.pt", "PyTorch checkpoint")


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing provides"),
        ("y = Relu(x) y = Neg(x)", "written twice"),
        ("y = Add(x)", "wrong number of inputs"),
        ("y = Add(, x)", "lacks an input"),
        ("y = Concat(x, x)", "lacks its attribute 'axis'"),
        ('y = Softmax<axis = "last">(x)', "wrong type"),
    ],
)
def test_a_malformed_graph(tmp_path, nodes, cause):
    model = parsed(f"m (float[2] x) => (float[2] y) {{ {nodes} }}")
    assert_refused(saved(model, tmp_path / "m.onnx"), cause)


def test_weights_that_do_not_fill_their_shape(tmp_path):
    model = dense()
    model.graph.initializer[0].dims[1] += 1
    assert_refused(saved(model, tmp_path / "m.onnx"), "does not fit its shape")


@pytest.mark.parametrize("columns", [2, 2048])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "missing"), (b"abc", "cut off"), (POINTER, "git lfs")]
)
def test_broken_external_weights(tmp_path, content, cause, columns):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    path = saved(dense(columns=columns), tmp_path / "m.onnx", **options)
    (tmp_path / "w.bin").unlink()
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    assert_refused(path, cause, named=tmp_path / "w.bin")


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "{root}/w.bin", "link.bin"])
def test_weights_outside_the_models_folder(tmp_path, location):
    path = saved(
        dense(), tmp_path / "model" / "m.onnx", save_as_external_data=True, location="w.bin"
    )
    path.with_name("w.bin").rename(tmp_path / "w.bin")
    path.with_name("link.bin").symlink_to(tmp_path / "w.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(root=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert_refused(path, "outside its folder")


SMALL = parsed(
    """m (float[n, 2, 4, 4] x) => (float[?, ?] y) {
    p = Pad(x, pads) c = Conv<strides = [2, 2], group = 1>(p, w) s = Sigmoid(c) a = Mul(c, s)
    t = Transpose<perm = [0, 2, 3, 1]>(a) m = ReduceMean<axes = [1]>(t) b = Add(m, bias)
    j = Concat<axis = 1>(b, b) y = Reshape(j, shape) }""",
    pads=np.int64([0, 0, 1, 1] * 2),
    w=weights(2, 2, 1, 1),
    bias=weights(2),
    shape=np.int64([0, -1]),
).SerializeToString()


@given(st.integers(0, len(SMALL) - 1), st.integers(0, 255))
def test_a_damaged_byte_never_gives_a_traceback(tmp_path, place, byte):
    (tmp_path / "m.onnx").write_bytes(SMALL[:place] + bytes([byte]) + SMALL[place + 1 :])
    result = convtool("optimize", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx")
    assert result.exit_code in (0, 2, 3), result.output


def calls(depth, callee):
    functions = [
        f'<domain: "local", opset_import: ["": 17, "local": 1]> F{level}(a) => (c) '
        f"{{ b = {callee(level)}(a) c = {callee(level)}(b) }}"
        for level in range(depth)
    ]
    return parsed(f"m (float[2] x) => (float[2] y) {{ y = local.F0(x) }} {' '.join(functions)}")


def nested(depth):
    inner = "y0 = Relu(x)"
    for level in range(depth):
        inner = f"""y{level + 1} = If(c) <then_branch = t () => (float[2] y{level}) {{ {inner} }},
            else_branch = e () => (float[2] z{level}) {{ z{level} = Neg(x) }}>"""
    return parsed(f"m (float[2] x, bool c) => (float[2] y{depth}) {{ {inner} }}")


def huge_sparse():
    model = parsed("m (float[1] x) => (float[?] y) { y = Add(x, s) }")
    parts = numpy_helper.from_array(np.float32([1]), "s"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**40]))
    return model


def constant(nodes, **constants):
    text = f"m (float[1] x) => (float[1] y) {{ {nodes} s = ReduceSum(big) y = Add(x, s) }}"
    return parsed(text, **constants)


DOUBLINGS = " ".join(f"n{i} = Neg(c{i}) c{i + 1} = Concat<axis = 0>(c{i}, n{i})" for i in range(30))
CAPPED = """import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from convtool.cli import main
main()"""
PAST_A_LIMIT = {
    "functions": (
        calls(40, lambda i: f"local.F{i + 1}" if i < 39 else "Relu"),
        2,
        "expand to over",
    ),
    "recursion": (calls(1, lambda i: "local.F0"), 2, "expand to over"),
    "nesting": (nested(MOST_NESTING + 1), 2, "nested over"),
    "deepest nesting": (nested(MOST_NESTING), 0, ""),
    "sparse": (huge_sparse(), 2, "sparse tensors"),
    "range": (constant("big = Range(a, b, a)", a=np.float32(1), b=np.float32(1e9)), 0, ""),
    "doubling": (constant(f"{DOUBLINGS} big = Abs(c30)", c0=np.float32([1])), 0, ""),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path, name):
    model, code, cause = PAST_A_LIMIT[name]
    arguments = ["optimize", saved(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx"]
    command = [sys.executable, "-c", CAPPED, *arguments, "--no-verify"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    assert cause in result.stderr


def test_inputs_too_large_to_check_are_refused_before_they_are_made(tmp_path):
    model = parsed("m (float[n, 100000, 100000] x) => (float[?, ?, ?] y) { y = Relu(x) }")
    arguments = ["optimize", saved(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx"]
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 2, result.stderr
    assert "elements" in result.stderr
