"""The one record of a build. Every stage writes into it; report/ shows it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Port:
    """An input or output. `shape` is text such as `1x3x224x224` or `MIN:OPT:MAX`."""

    name: str
    dtype: str
    shape: str


@dataclass
class Check:
    """One comparison against the model as it was read."""

    subject: str  # "rewrites", a precision, or "engine"
    where: str  # "CPU", or the GPU's name
    tolerance: float
    errors: dict[str, float] = field(default_factory=dict)  # the worst per output
    shapes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # why the figures prove less than they seem to

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass
class Latency:
    gpu: str
    shapes: str
    median_ms: float
    p99_ms: float
    runs: int
    cuda_graph: bool


@dataclass
class Layer:
    """One node of a graph, with its figures at the profile's opt shape."""

    name: str
    op: str
    inputs: list[Port]
    outputs: list[Port]
    precision: str
    parameters: int
    flops: int
    source: list[str]  # the layers of the model as read that this one stands for
    notes: list[str] = field(default_factory=list)  # why it was not fused, or stayed in fp32


@dataclass
class EngineInfo:
    runtime: str
    runtime_version: str
    gpus: str  # which GPUs can load it
    size: int
    sha256: str
    plugins: list[str] = field(default_factory=list)


@dataclass
class Record:
    model: str
    precision: str = "fp32"
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    adapted: dict[str, Any] = field(default_factory=dict)  # options that changed what it computes
    nodes_read: int = 0
    rewrites: dict[str, int] = field(default_factory=dict)
    approximations: dict[str, int] = field(default_factory=dict)
    withdrawn: list[str] = field(default_factory=list)  # rules that changed the result
    fused: dict[str, int] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)  # layer: why it has more precision
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    origins: dict[str, list[str]] = field(default_factory=dict)  # exported node: source layers
    quantization: dict[str, Any] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    engine: EngineInfo | None = None
    latency: Latency | None = None
    seconds: dict[str, float] = field(default_factory=dict)
