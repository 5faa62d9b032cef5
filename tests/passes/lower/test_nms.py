import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convtool
from convtool.accuracy.emulate import emulated
from convtool.errors import UnbuildableError
from convtool.graph.emit import Emitter
from convtool.graph.export import export
from convtool.graph.ir import Graph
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


def above(g, values, least):
    return g.Squeeze(g.NonZero(g.Greater(values, least)), [0])


def guarded_suppression(g, boxes, merits, if_none=()):
    """As torchvision's batched_nms is exported."""
    empty, general = Emitter("empty"), Emitter("general")
    nothing = empty.Identity(np.array(if_none, np.int64))
    shifted = general.Add(boxes, general.ReduceMax(boxes, keepdims=0))
    operands = general.Unsqueeze(shifted, [0]), general.Unsqueeze(merits, [0, 1]), [2**62], [0.5]
    kept = general.Gather(general.NonMaxSuppression(*operands), 2, axis=1)
    return g.If(
        g.Equal(g.ReduceProd(g.Shape(boxes), keepdims=0), 0),
        then_branch=Graph(empty.nodes, [], [nothing]),
        else_branch=Graph(general.nodes, [], [kept]),
    )


def two_stages(g, boxes, scores):
    """Filters each class twice, joins the lists, refines some proposals, and suppresses again."""
    boxes, scores, lists = g.Gather(boxes, 0), g.Gather(scores, 0), []
    for label in range(3):
        rows = g.Concat(boxes, g.Unsqueeze(g.Gather(scores, label), [1]), axis=1)
        rows = g.Gather(rows, above(g, g.Gather(rows, 4, axis=1), 0.5))
        lists.append(g.Gather(rows, above(g, g.Gather(rows, 0, axis=1), 1.0 * label)))

    def suppressed(rows):
        kept = guarded_suppression(g, g.Slice(rows, [0], [4], [1]), g.Gather(rows, 4, axis=1))
        return g.Gather(rows, kept)

    proposals = suppressed(g.Concat(*lists, axis=0))
    large = above(g, g.Gather(proposals, 2, axis=1), 3.0)
    places = g.Tile(g.Unsqueeze(large, [1]), [1, 5])
    refined = g.ScatterElements(proposals, places, g.Mul(g.Gather(proposals, large), 0.9))
    pairs = g.Concat(refined, g.Mul(refined, 0.7), axis=1)
    return suppressed(g.Reshape(pairs, [-1, 5]))


@pytest.mark.parametrize("scale", [1, 0.55, 0.1])
def test_filters_lists_and_a_second_stage_are_padded(scale):
    feed = scene()
    feed["scores"] *= scale
    (expected,), actual = padded_results(two_stages, 70, feed)
    assert bool(len(expected)) == (scale > 0.5)
    assert actual["y_count"] == len(expected)
    np.testing.assert_array_equal(actual["y"][: len(expected)], expected)
    assert (actual["y"][len(expected) :] == -1).all()


def test_a_guard_that_returns_something_for_no_boxes_is_refused():
    def model(g, boxes, scores):
        merits = g.Gather(g.Gather(scores, 0), 0)
        kept = above(g, merits, 0.5)
        return guarded_suppression(
            g, g.Gather(g.Gather(boxes, 0), kept), g.Gather(merits, kept), if_none=[7]
        )

    with pytest.raises(UnbuildableError, match="subgraph"):
        lower.adapt(make_graph(model, *SHAPES), Options(pad_nms=10))


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, rows: g.ReduceMean(rows, [0]),
        lambda g, rows: g.Softmax(rows, axis=0),
        lambda g, rows: g.Gather(rows, -1),
        lambda g, rows: g.Reshape(rows, [3, -1]),
        lambda g, rows: g.ScatterElements(rows, np.zeros((1, 3), np.int64), np.ones((1, 3), F)),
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


def build(folder, model=detections, **options):
    export(make_graph(model, *SHAPES)).save(folder / "m.onnx")
    inputs = [scene(1), scene(2)]
    return convtool.build(
        folder / "m.onnx", folder / "m.engine", inputs=inputs, precision="fp32", **options
    )


def test_without_the_flag_the_error_names_it(tmp_path):
    with pytest.raises(UnbuildableError) as error:
        build(tmp_path)
    assert {found.op for found in error.value.obstacles} == {"NonMaxSuppression", "NonZero"}
    assert all("--pad-nms" in found.way_out for found in error.value.obstacles)


def test_the_runtime_builds_it(tmp_path):
    record = build(tmp_path, pad_nms=120)
    assert [port.name for port in record.outputs] == ["y", "y1", "y2", "y_count", "nms_overflow"]
    assert any("nms_overflow" in note for note in record.notes)


def test_the_runtime_builds_two_stages(tmp_path):
    assert build(tmp_path, two_stages, pad_nms=70).outputs[0].shape == "70x5"


@pytest.mark.gpu
@pytest.mark.parametrize("model", [detections, two_stages])
def test_the_engine_selects_the_same_boxes(model, tmp_path):
    check = build(tmp_path, model, pad_nms=120, cache=False).checks[-1]
    assert check.subject == "engine"
    assert check.error < 1e-5
