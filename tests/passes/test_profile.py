import numpy as np
import pytest

from convtool.errors import InputError
from convtool.graph import sizes
from convtool.graph.ir import Graph, Variable
from convtool.graph.profile import apply_profile, choose_profile
from convtool.options import parse_shapes
from tests.helpers import convtool, save_model, weights


def graph_of(**shapes):
    def size(dim):
        return sizes.named(dim) if isinstance(dim, str) else dim

    return Graph(inputs=[Variable(n, np.float32, tuple(map(size, s))) for n, s in shapes.items()])


def chosen(graph, given=(), seen=None, hints=()):
    profile, notes = choose_profile(graph, parse_shapes(given), seen or {}, parse_shapes(hints))
    return {name: str(shapes) for name, shapes in profile.items()}, " ".join(notes)


def test_flags_come_before_samples_and_samples_before_hints():
    graph, seen, hints = graph_of(x=("n", "w")), {"x": [(1, 9), (2, 5), (2, 5)]}, ["x=7x7"]
    assert chosen(graph, ["x=3x3"], seen, hints) == ({"x": "3x3"}, "")
    assert chosen(graph, (), seen, hints)[0] == {"x": "1x5:2x5:2x9"}
    profile, notes = chosen(graph, (), None, hints)
    assert (profile, "inference.yml" in notes) == ({"x": "7x7"}, True)


def test_a_lone_free_batch_size_gets_a_default():
    profile, notes = chosen(graph_of(x=("n", 3), scale=(1,)))
    assert profile == {"x": "1x3:4x3:8x3", "scale": "1"}
    assert "1 to 8" in notes


def test_a_named_size_carries_over_to_other_inputs():
    graph = graph_of(ids=("n", "length"), mask=("n", "length"))
    assert chosen(graph, ["ids=1x2:2x8:4x16"])[0]["mask"] == "1x2:2x8:4x16"


def test_the_flag_in_the_error_can_be_pasted_into_a_shell():
    with pytest.raises(InputError, match="--shape 'my x=1x3x32:4x3x224:8x3x640'"):
        chosen(graph_of(**{"my x": ("n", 3, "w")}))


@pytest.mark.parametrize(
    ("flag", "cause"), [("y=1x3", "inputs are: x"), ("x=1x4", "declares nx3"), ("x=3", "declares")]
)
def test_a_shape_that_does_not_fit(flag, cause):
    with pytest.raises(InputError, match=cause):
        chosen(graph_of(x=("n", 3)), [flag])


def test_one_name_for_height_and_width_does_not_tie_them():
    graph = graph_of(x=("n", "free", "free"), y=("n",))
    apply_profile(graph, parse_shapes(["x=1x2x2:2x4x4:3x8x8", "y=1:2:3"]))
    (batch, height, width), (other_batch,) = (tensor.shape for tensor in graph.inputs)
    assert batch == other_batch
    assert height != width
    assert sizes.bounds(width) == (2, 8)


@pytest.mark.parametrize(
    ("model", "shape", "refused"),
    [
        (lambda g, x: g.Conv(x, weights(2, 2, 5)), "1x2x3:1x2x8:1x2x9", "min"),
        (lambda g, x: g.Conv(x, weights(2, 2, 5)), "1x2x5:1x2x8:1x2x9", None),
        (lambda g, x: g.Reshape(x, [-1, 8]), "1x2x4:1x2x8:1x2x9", "max"),
        (
            lambda g, x: g.Add(x, g.Slice(weights(16), [0], g.Shape(x, start=2))),
            *("1x2x2:1x2x8:1x2x17", "max"),
        ),
    ],
)
def test_a_profile_at_whose_end_the_model_fails_is_refused(tmp_path, model, shape, refused):
    path = save_model(tmp_path / "m.onnx", model, (1, 2, "w"))
    result = convtool("optimize", path, "-o", tmp_path / "out.onnx", "--shape", f"x={shape}")
    assert result.exit_code == (3 if refused else 0)
    assert not refused or f"profile's {refused} shape" in result.stderr
