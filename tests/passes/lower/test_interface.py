"""--outputs, --pin, --allow-io-cast, training mode, and outputs that need a name."""

import numpy as np
import onnx
import onnxruntime
import pytest

import convtool
from convtool.errors import InputError, UnbuildableError
from convtool.graph.export import export
from tests.helpers import make_graph, weights
from tests.passes.lower.examples import FAMILIES
from tests.passes.lower.standard_examples import fake_quantized

X = weights(1, 2, 4, 4)


@pytest.fixture
def optimize(tmp_path):
    def run(graph, **options):
        export(graph).save(tmp_path / "m.onnx")
        record = convtool.optimize(
            tmp_path / "m.onnx", tmp_path / "out.onnx", precision="fp32", **options
        )
        onnx.checker.check_model(tmp_path / "out.onnx")
        return record, onnxruntime.InferenceSession(tmp_path / "out.onnx")

    return run


def ports(record):
    return [[(port.name, port.dtype) for port in side] for side in (record.inputs, record.outputs)]


def two_branches():
    graph = make_graph(lambda g, x, z: g.Add(g.NonZero(g.Relu(x)), z), X.shape, (np.int64, (1,)))
    graph.nodes[0].output.name = "features"
    return graph


@pytest.mark.parametrize("name", ["features", "Relu_0"])
def test_outputs_cuts_off_what_cannot_be_built(optimize, name):
    record, session = optimize(two_branches(), outputs=[name])
    assert ports(record) == [[("x", "float32")], [("features", "float32")]]
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], np.maximum(X, 0))


def test_a_cut_that_drops_no_input_is_checked_against_the_cut_model(optimize):
    graph = make_graph(lambda g, x: [g.Relu(x), g.Neg(x)], (2, 3))
    record, _ = optimize(graph, outputs=["y1"])
    assert record.checks[0].errors == {"y1": 0}


def test_outputs_suggests_the_name_that_was_meant(optimize):
    with pytest.raises(InputError, match="did you mean 'features'"):
        optimize(two_branches(), outputs=["feature"])


def zoom():
    def model(g, x, ratio):
        return g.Resize(x, None, g.Concat(np.float32([1, 1]), ratio, ratio, axis=0))

    return make_graph(model, X.shape, (1,))


def test_a_float_input_that_decides_a_size_must_be_pinned(optimize):
    with pytest.raises(UnbuildableError, match="--pin ratio=VALUE"):
        optimize(zoom())


def test_pin_takes_a_number_a_list_or_a_file(optimize, tmp_path):
    np.save(tmp_path / "two.npy", [2.0])
    for value in (2, [2.0], tmp_path / "two.npy"):
        record, session = optimize(zoom(), pin={"ratio": value})
        assert [port.name for port in record.inputs] == ["x"]
        np.testing.assert_array_equal(session.run(None, {"x": X})[0], X.repeat(2, 2).repeat(2, 3))


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ({"zz": 1}, "inputs are: x, z"),
        ({"z": 1.5}, "do not fit the input's int64"),
        ({"z": [1, 2]}, "has the shape 2, but the input takes 1"),
    ],
)
def test_a_pin_that_does_not_fit_is_refused(optimize, pin, message):
    with pytest.raises(InputError, match=message):
        optimize(two_branches(), pin=pin)


def test_a_pinned_file_is_never_unpickled(optimize, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match=r"objects\.npy"):
        optimize(zoom(), pin={"ratio": tmp_path / "objects.npy"})


@pytest.mark.parametrize(
    ("dtype", "held"), [("float64", "float32"), ("int16", "int32"), ("uint32", "int64")]
)
def test_a_type_changes_only_with_permission(optimize, dtype, held):
    graph = make_graph(lambda g, x: g.Mul(x, x), (np.dtype(dtype), (3,)))
    with pytest.raises(UnbuildableError, match="--allow-io-cast") as error:
        optimize(graph)
    assert [obstacle.node for obstacle in error.value.obstacles] == ["x", "y"]
    x = np.array([3, 200, 30000], dtype)
    record, session = optimize(graph, allow_io_cast=True, inputs={"x": x})
    assert ports(record) == [[("x", held)], [("y", held)]]
    assert sum(held in note for note in record.notes) == 2
    np.testing.assert_allclose(session.run(None, {"x": x.astype(held)})[0], x * x, rtol=1e-7)


def test_every_output_gets_a_name_of_its_own(optimize):
    graph = make_graph(lambda g, x: g.Relu(x), X.shape)
    graph.outputs += [graph.inputs[0], graph.outputs[0]]
    record, session = optimize(graph)
    assert [[port.name for port in side] for side in (record.inputs, record.outputs)] == [
        ["x"],
        ["y", "x_out", "y_out"],
    ]
    assert any("x_out" in note for note in record.notes)
    relu, same, again = session.run(None, {"x": X})
    np.testing.assert_array_equal([same, again], [X, relu])


def test_a_model_left_in_training_mode_is_built_for_inference(optimize):
    scale, bias, mean, variance = np.float32([[1, 2], [0, 1], [3, -1], [4, 9]])

    def model(g, x):
        y = g.multi("BatchNormalization", 3, x, scale, bias, mean, variance, training_mode=1)[0]
        return g.Dropout(y, np.float32(0.5), np.array(True))

    record, session = optimize(make_graph(model, X.shape))
    expected = (X.T - mean[:, None]) / np.sqrt(variance)[:, None] * scale[:, None] + bias[:, None]
    np.testing.assert_allclose(session.run(None, {"x": X})[0], expected.T, atol=1e-4)
    assert any("training mode. 2 of" in note for note in record.notes)


@pytest.mark.parametrize(("zero_point", "is_told"), [(128, False), (127, True)])
def test_the_summary_says_when_quantized_layers_compute_in_floats(optimize, zero_point, is_told):
    format_ = np.float32(0.02), np.uint8(zero_point)
    record, _ = optimize(make_graph(lambda g, x: fake_quantized(g, x, *format_), X.shape))
    assert any("compute in floats" in note for note in record.notes) == is_told


def test_quantized_weights_stay_whole_numbers_which_tf32_holds(optimize, tmp_path):
    optimize(FAMILIES["quantized"]["qlinear_conv"].graph())
    stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "out.onnx").graph.initializer)
    (kernel,) = (values for values in stored if values.shape == (3, 2, 3, 3))
    np.testing.assert_array_equal(kernel, kernel.round())
