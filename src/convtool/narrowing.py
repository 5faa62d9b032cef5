"""From a failed build to the nodes that are to blame, in our words."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx

from convtool.engine.builder import BuildRequest
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import Obstacle, UnbuildableError
from convtool.passes.lower.wording import in_our_words, way_out

MOST_SECONDS = 180


def explained(
    failure: UnbuildableError | WorkerDied,
    worker: Worker,
    request: BuildRequest,
    origins: Mapping[str, Sequence[str]],
) -> UnbuildableError:
    """`origins` holds, for each node of the request's model, the user's names for it."""
    headline = f"{worker.runtime.title} cannot build the model:"

    def obstacle(node: str, op: str, reason: str) -> Obstacle:
        return Obstacle(origins.get(node, [node])[-1] or "the model", op, reason, way_out(op))

    obstacles = failure.obstacles if isinstance(failure, UnbuildableError) else []
    if any(found.op for found in obstacles):
        worded = [
            found if found.way_out else obstacle(found.node, found.op, in_our_words(found.reason))
            for found in obstacles
        ]
        return UnbuildableError(headline, list(dict.fromkeys(worded)))
    if isinstance(failure, WorkerDied):
        reason = f"the build stopped: {str(failure).splitlines()[0]}"
    else:
        complaint = obstacles[0].reason if obstacles else str(failure).partition("\n")[2]
        reason = in_our_words(complaint)
    model = onnx.load(request.onnx, load_external_data=False)
    trial = replace(
        request,
        onnx=request.onnx.with_name("part.onnx"),
        plan=request.onnx.with_name("part.engine"),
        timing_cache=None,
    )

    def builds(part: onnx.ModelProto) -> bool:
        trial.onnx.write_bytes(part.SerializeToString())
        try:
            worker.call("builder.build", trial)
        except (UnbuildableError, WorkerDied):
            return False
        return True

    first, *others = _named(model, str(failure)) or suspects(model, builds)
    if others:
        reason += f" (it or one of the next {len(others)} nodes; the search ran out of time)"
    return UnbuildableError(headline, [obstacle(first.name, first.op_type, reason)])


def _named(model: onnx.ModelProto, complaint: str) -> list[onnx.NodeProto]:
    """The node that the complaint names, if it names just one."""
    words = set(re.split(r"[\s,:()\[\]'\"]+", complaint))
    named = [node for node in model.graph.node if node.name in words and not node.name.isalnum()]
    return named if len(named) == 1 else []


def suspects(
    model: onnx.ModelProto, builds: Callable[[onnx.ModelProto], bool]
) -> list[onnx.NodeProto]:
    """Bisects for the first node with which the model's beginning no longer builds.

    Several nodes, if time runs out.
    """
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {
        info.name: info.type.tensor_type.elem_type for info in (*typed.value_info, *typed.output)
    }
    good, bad, deadline = 0, len(model.graph.node), time.monotonic() + MOST_SECONDS
    while bad - good > 1 and time.monotonic() < deadline:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if builds(_beginning(model, middle, types)) else (good, middle)
    return list(model.graph.node[good:bad])


def _beginning(model: onnx.ModelProto, count: int, types: Mapping[str, int]) -> onnx.ModelProto:
    part = onnx.ModelProto()
    part.CopyFrom(model)
    del part.graph.node[count:], part.graph.output[:]
    read = {name for node in part.graph.node for name in node.input}
    for name in (name for node in part.graph.node for name in node.output):
        if name and name not in read:
            dtype = types.get(name) or onnx.TensorProto.FLOAT
            part.graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, None))
    return part
