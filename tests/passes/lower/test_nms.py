import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convtool
from convtool.accuracy.emulate import emulated
from convtool.errors import UnbuildableError
from convtool.graph.export import export
from convtool.options import Options
from convtool.passes import lower
from tests.helpers import make_graph
from tests.passes.lower.lowered import fully_lowered

F = np.float32
SHAPES = ("n", 30, 4), ("n", 3, 30)


def scene(batch=2, seed=0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 4, (batch, 30, 2))
    boxes = np.concatenate([corners, corners + random.uniform(-1, 4, corners.shape)], axis=2)
    return {"boxes": F(boxes), "scores": F(random.uniform(0, 1, (batch, 3, 30)))}


def select(g, boxes, scores, per_class=5, overlap=0.4, threshold=0.3, centered=0):
    limits = [per_class], [overlap], [threshold]
    return g.NonMaxSuppression(boxes, scores, *limits, center_point_box=centered)


def detections(g, boxes, scores):
    """As detectors end: look up each selection, drop the weak, keep the seven best."""
    chosen = select(g, boxes, scores, per_class=100)
    merits = g.GatherND(scores, chosen)
    strong = g.Squeeze(g.NonZero(g.Greater(merits, 0.6)), [0])
    chosen, merits = g.Gather(chosen, strong), g.Gather(merits, strong)
    best, order = g.multi("TopK", 2, merits, g.Min(g.Shape(merits), [7]))
    chosen = g.Gather(chosen, order)
    found = g.GatherND(boxes, g.Gather(chosen, [0, 2], axis=1))
    rows = g.Concat(found, g.Unsqueeze(best, [1]), axis=1)
    return rows, g.Shape(merits), g.ReduceSum(merits, keepdims=0)


def padded_results(function, rows, feed):
    """The model's own results, and the lowered graph's by name."""
    graph = make_graph(function, *SHAPES)
    expected = emulated(graph)(feed)
    lower.adapt(graph, Options(pad_nms=rows))
    result = fully_lowered(graph, feed).graph
    return expected, dict(
        zip((t.name for t in result.outputs), emulated(result)(feed), strict=True)
    )


@settings(max_examples=10)
@given(
    st.sampled_from([1, 4, 50]),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.sampled_from([-1.0, 0.7, 2.0]),
    st.integers(0, 1),
    st.integers(1, 2),
)
def test_the_first_rows_are_the_real_selection(per_class, overlap, threshold, centered, batch):
    def model(g, boxes, scores):
        return select(g, boxes, scores, per_class, overlap, threshold, centered)

    feed = scene(batch, seed=per_class)
    feed["boxes"] = np.abs(feed["boxes"])
    (expected,), actual = padded_results(model, 180, feed)
    assert actual["y"].shape == (180, 3)
    assert actual["y_count"] == len(expected)
    np.testing.assert_array_equal(actual["y"][: len(expected)], expected)
    assert (actual["y"][len(expected) :] == -1).all()
    assert not actual["nms_overflow"]


@pytest.mark.parametrize("spare", [-9, -1, 0])
def test_a_cut_off_keeps_the_best_and_says_so(spare):
    def model(g, boxes, scores):
        return select(g, boxes, scores)

    feed = scene()
    (every,) = emulated(make_graph(model, *SHAPES))(feed)
    _, actual = padded_results(model, len(every) + spare, feed)
    best = np.sort(np.argsort(-feed["scores"][tuple(every.T)])[: len(every) + spare])
    np.testing.assert_array_equal(actual["y"], every[best])
    assert actual["nms_overflow"] == (spare < 0)


@pytest.mark.parametrize("scale", [1, 0.62, 0.1])
def test_padding_is_carried_through_what_follows(scale):
    feed = scene()
    feed["scores"] *= scale
    (rows, count, total), actual = padded_results(detections, 200, feed)
    assert actual["y_count"] == len(rows)
    np.testing.assert_array_equal(actual["y"][: len(rows)], rows)
    assert (actual["y"][len(rows) :] == -1).all()
    assert actual["y1"] == count
    np.testing.assert_allclose(actual["y2"], total, rtol=1e-5)


def test_a_score_filter_before_it_is_padded_too():
    def model(g, boxes, scores):
        boxes, merits = g.Gather(boxes, 0), g.Gather(g.Gather(scores, 0), 0)
        kept = g.Squeeze(g.NonZero(g.Greater(merits, 0.5)), [0])
        boxes, merits = g.Gather(boxes, kept), g.Gather(merits, kept)
        chosen = g.NonMaxSuppression(
            g.Unsqueeze(boxes, [0]), g.Unsqueeze(merits, [0, 1]), [99], [0.5]
        )
        return g.Gather(boxes, g.Gather(chosen, 2, axis=1))

    (expected,), actual = padded_results(model, 30, scene())
    assert actual["y_count"] == len(expected)
    np.testing.assert_array_equal(actual["y"][: len(expected)], expected)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, rows: g.ReduceMean(rows, [0]),
        lambda g, rows: g.Softmax(rows, axis=0),
        lambda g, rows: g.Gather(rows, -1),
        lambda g, rows: g.Reshape(rows, [-1]),
        lambda g, rows: g.Reshape(rows, [3, -1]),
        lambda g, rows: g.Concat(rows, rows, axis=0),
        lambda g, rows: g.Slice(rows, [0], [-1], [0]),
    ],
)
def test_a_node_that_would_take_padding_for_boxes_is_refused(mixing):
    graph = make_graph(
        lambda g, boxes, scores: mixing(g, g.cast(select(g, boxes, scores), F)), *SHAPES
    )
    culprit = graph.nodes[-1].name
    with pytest.raises(UnbuildableError, match="--outputs") as error:
        lower.adapt(graph, Options(pad_nms=10))
    assert [obstacle.node for obstacle in error.value.obstacles] == [culprit]


def build(folder, **options):
    export(make_graph(detections, *SHAPES)).save(folder / "m.onnx")
    inputs = [scene(1), scene(2)]
    return convtool.build(
        folder / "m.onnx", folder / "m.engine", inputs=inputs, precision="fp32", **options
    )


def test_without_the_flag_the_error_names_it(tmp_path):
    with pytest.raises(UnbuildableError, match="--pad-nms"):
        build(tmp_path)


def test_the_runtime_builds_it(tmp_path):
    record = build(tmp_path, pad_nms=120)
    assert [port.name for port in record.outputs] == ["y", "y1", "y2", "y_count", "nms_overflow"]
    assert any("nms_overflow" in note for note in record.notes)


@pytest.mark.gpu
def test_the_engine_selects_the_same_boxes(tmp_path):
    check = build(tmp_path, pad_nms=120, cache=False).checks[-1]
    assert check.subject == "engine"
    assert check.error < 1e-5
