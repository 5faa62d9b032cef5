"""A model together with what the options say about it: its samples, shapes and expected outputs."""

from dataclasses import dataclass, field
from functools import cached_property

from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Samples
from convtool.errors import Obstacle, UnbuildableError
from convtool.graph.ir import Graph
from convtool.graph.model import Model
from convtool.graph.profile import apply_profile, choose_profile
from convtool.options import Options, Profile
from convtool.passes import lower
from convtool.passes.lower.quantized import rounds_activations
from convtool.passes.rule import Target
from convtool.passes.upgrade import upgrade


@dataclass
class Source:
    as_read: Graph  # in the file's own opset
    graph: Graph  # upgraded, with shapes bounded by the profile
    samples: Samples
    profile: Profile
    notes: list[str] = field(default_factory=list)
    thorough: bool = False  # whether to check at every corner of the profile
    gpu_decides: bool = False  # whether the engine will be checked on a GPU

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.as_read, self.graph, self.samples, self.profile, self.thorough)

    @cached_property
    def is_quantized(self) -> bool:
        return rounds_activations(self.graph)

    def tolerance_for(self, options: Options, precision: str) -> float:
        """In a quantized model, any change of rounding moves values by whole steps."""
        return options.tolerance_for("int8" if self.is_quantized else precision)


def prepare(model: Model, options: Options, target: Target) -> Source:
    read = model.resized(options.shape) if model.resized and options.shape else model.graph
    graph = read.clone()
    changes = lower.adapt(graph, options)
    as_read = graph.clone() if changes else read  # every change leaves a note
    reason, way_out = "it is no tensor of numbers", "export the model with plain tensors as inputs"
    if odd := [t for t in as_read.inputs if t.dtype is None or t.dtype.kind == "O"]:
        obstacles = [Obstacle(tensor.name, "input", reason, way_out) for tensor in odd]
        raise UnbuildableError("an engine cannot take these inputs:", obstacles)
    expects_nan = any(node.op == "IsNaN" for node in as_read.walk())
    samples = Samples(options.inputs, as_read.inputs, allow_nan=expects_nan)
    profile, chosen = choose_profile(as_read, options.shape, samples.shapes(), model.shape_hints)
    apply_profile(graph, profile)
    upgrade(graph)
    notes = [*model.notes, *changes, *chosen, *lower.adapt_interface(graph, target)]
    return Source(as_read, graph, samples, profile, notes)
