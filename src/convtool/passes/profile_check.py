"""Refuses a profile at whose corners the model cannot run. TensorRT would only warn."""

from convtool.accuracy.emulate import emulated
from convtool.accuracy.samples import generated, is_affordable
from convtool.errors import Obstacle, UnbuildableError
from convtool.graph.cost import at_shapes
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import Graph
from convtool.graph.profile import corner
from convtool.options import Profile, format_shape


def check_profile(graph: Graph, profile: Profile, source: Graph | None = None) -> None:
    """If `source`, the graph before its rewrites, runs, then the profile is not to blame."""
    corners = {str(corner(profile, which)): which for which in ("max", "opt", "min")}
    for which in reversed(corners.values()):
        shapes = corner(profile, which)
        broken = [twin for twin in at_shapes(graph, shapes).values() if twin.problem]
        # Inference alone may be stricter than the runtimes.
        if not broken or _runs(source or graph, shapes):
            continue
        listed = " ".join(f"{name}={format_shape(shape)}" for name, shape in shapes.items())
        way_out = "pass --shape with sizes that the model takes, or export it with free sizes"
        raise UnbuildableError(
            f"the model cannot run at the profile's {which} shape ({listed}):",
            [Obstacle(node.name, node.op, node.problem or "", way_out) for node in broken],
        )


def _runs(graph: Graph, shapes: dict) -> bool:
    if not is_affordable(shapes):
        return False
    try:
        emulated(graph)(generated(graph.inputs, shapes))
    except CannotRunError:
        return False
    return True
