"""What still stands in the way once every lowering has run."""

from collections.abc import Iterator

from convtool.errors import Obstacle
from convtool.graph.cost import elements
from convtool.graph.infer import SMALL
from convtool.graph.ir import FLOAT_TYPES, Graph, Node, Tensor
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import is_static
from convtool.passes.lower.candidates import NMS
from convtool.passes.lower.faults import MOST_AXES
from convtool.passes.lower.padding import SIZE_OPERANDS
from convtool.passes.lower.support import refusal
from convtool.passes.lower.wording import CUT, way_out
from convtool.passes.rule import Rule, Target

# Through these, TensorRT computes a size on the host, where it takes no float inputs. What passes
# any other operator is computed on the GPU, and may decide a size from there.
_SIZE_ARITHMETIC = RESHAPES | frozenset(
    "Add Cast Ceil Concat Div Floor Gather Identity Max Min Mul Round Slice Sub".split()
)


def find_obstacles(
    graph: Graph, target: Target, rules: list[Rule]
) -> Iterator[tuple[Obstacle, Node | None]]:
    """Each with the node concerned. A reason includes why the lowerings in `rules` declined."""
    deciding = _deciding_sizes(graph)
    for tensor in graph.inputs:
        if (tensor.rank or 0) > MOST_AXES:
            reason = f"it has {tensor.rank} axes, and the limit is {MOST_AXES}"
            yield Obstacle(tensor.name, "input", reason, "export it with fewer axes"), None
        is_small = is_static(tensor.shape) and elements(tensor) <= SMALL
        if tensor in deciding and tensor.dtype in FLOAT_TYPES and is_small:
            reason = f"its float values decide the size of the result of '{deciding[tensor].name}'"
            advice = f"pass --pin {tensor.name}=VALUE, or export the model with sizes as integers"
            yield Obstacle(tensor.name, "input", reason, advice), deciding[tensor]
    refused = {node: complaint for node in graph.walk() if (complaint := refusal(node, target))}
    has_nms = any(node.kind == NMS for node in refused)
    obscured: set[Tensor] = set()  # what inference has lost track of behind an obstacle
    for node in graph.walk() if refused else ():
        is_behind = not obscured.isdisjoint(node.inputs)
        if is_behind or node in refused:
            obscured.update(tensor for tensor in node.outputs if tensor.shape is None)
        declines = dict.fromkeys(node.notes[r.name] for r in rules if r.name in node.notes)
        # A Cast to or from a type that the runtime lacks goes away along with its neighbour.
        neighbours = (*node.output.outputs, node.inputs[0].producer) if node.op == "Cast" else ()
        only_serves = any(other in refused and other.op != "Cast" for other in neighbours if other)
        if node in refused and not (is_behind and declines) and not only_serves:
            why = f", and it cannot be rewritten: {'; '.join(declines)}" if declines else ""
            # A detector's score filters are padded along with its suppression.
            advice = way_out(NMS if has_nms and node.kind in ("NonZero", "Compress") else node.op)
            yield Obstacle(node.name, node.op, refused[node] + why, advice), node
    for tensor in graph.outputs:
        if tensor.dtype is not None and tensor.dtype.kind == "O":
            yield (
                Obstacle(tensor.name, "output", "an engine cannot return text", CUT),
                tensor.producer,
            )


def _deciding_sizes(graph: Graph) -> dict[Tensor, Node]:
    """The tensors whose values reach a size, each with the node that takes that size."""
    deciding: dict[Tensor, Node] = {}
    for node in reversed(graph.nodes):
        for index in SIZE_OPERANDS.get(node.kind, ()):
            if (tensor := node.input(index)) and tensor.contents is None:
                deciding.setdefault(tensor, node)
        taker = next((deciding[tensor] for tensor in node.outputs if tensor in deciding), None)
        if taker and node.kind in _SIZE_ARITHMETIC:
            deciding.update((tensor, taker) for tensor in node.inputs if tensor not in deciding)
    return deciding
