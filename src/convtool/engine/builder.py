"""From an ONNX file to a serialized engine. Runs in the worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convtool.engine import cuda
from convtool.engine.log import logger, take_errors
from convtool.engine.runtime import Runtime
from convtool.engine.worker import report_progress
from convtool.errors import ConvtoolError, MachineError, Obstacle, UnbuildableError
from convtool.files import cache_folder, sha256, write_whole, writing
from convtool.options import Profile
from convtool.record import EngineInfo


@dataclass
class BuildRequest:
    onnx: Path
    plan: Path
    profile: Profile
    # The least, usual and greatest values of small integer inputs, in case they decide a shape.
    value_ranges: Profile = field(default_factory=dict)
    target: Sequence[str] = ()
    workspace: int | None = None
    opt_level: int | None = None
    tf32: bool = True
    timing_cache: Path | None = None
    plugins: Sequence[str] = ()


def warm_up(runtime: Runtime) -> None:
    with suppress(ConvtoolError):  # the first real call reports it
        logger(runtime)


def new_parser(runtime: Runtime) -> tuple[Any, Any, Any]:
    """A builder, its empty strongly typed network, and a parser that fills it."""
    trt, log = runtime.load(), logger(runtime)
    if not runtime.is_rtx:
        cuda.require_gpu(f"{runtime.title} needs one to build; --runtime rtx does not")
        trt.init_libnvinfer_plugins(log, "")
    builder = trt.Builder(log)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    return builder, network, trt.OnnxParser(network, log)


def parser_errors(parser: Any) -> list[Obstacle]:
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    return [Obstacle(error.node_name(), error.node_operator(), error.desc()) for error in errors]


def build(runtime: Runtime, request: BuildRequest) -> EngineInfo:
    trt = runtime.load()
    if request.plugins:
        from convtool.engine.plugins import register_plugins

        register_plugins(runtime)
    builder, network, parser = new_parser(runtime)
    config = builder.create_builder_config()
    gpus = _configure(runtime, config, request)
    take_errors(runtime)
    if not parser.parse_from_file(str(request.onnx)):
        raise UnbuildableError(f"{runtime.title} refuses the model:", parser_errors(parser))
    allow_unfused_attention(trt, network)
    types = {layer.get_output(0).dtype for layer in network if layer.num_outputs}
    if trt.DataType.FP8 in types and runtime.is_rtx and not request.target:
        gpus = "RTX GPUs from Ada (sm89) on"
    config.add_optimization_profile(_profile(builder, network, request))
    config.progress_monitor = monitor = _monitor(trt)  # the name keeps it alive
    with _timing_cache(runtime, config, request.timing_cache):
        plan = builder.build_serialized_network(network, config)
    del monitor
    if plan is None:
        errors = take_errors(runtime)
        if trt.DataType.INT8 in types and "CHECK(dtype == myelinTypeFloat" in errors:
            errors = (
                f"version {trt.__version__} has no INT8 convolutions: upgrade to 1.7, or use "
                "--precision fp8 or fp16"
            )
        raise UnbuildableError(f"{runtime.title} could not build the model:\n{errors}")
    with writing(request.plan):
        request.plan.write_bytes(plan)
    digest, plugins = sha256(request.plan), list(request.plugins)
    return EngineInfo(runtime.name, trt.__version__, gpus, plan.nbytes, digest, plugins)


def _configure(runtime: Runtime, config: Any, request: BuildRequest) -> str:
    # Not through Polygraphy: its config always makes a timing cache, and it reads input names such
    # as `x[0]` as wildcards.
    trt = runtime.load()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not request.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if request.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request.workspace)
    if request.opt_level is not None:
        config.builder_optimization_level = request.opt_level
    return runtime.set_targets(config, request.target, cuda.find_gpu())


def allow_unfused_attention(trt: Any, network: Any) -> None:
    """Otherwise the build fails wherever no fused kernel fits."""
    kind = getattr(trt.LayerType, "ATTENTION_INPUT", None)
    for layer in network if kind else ():
        if layer.type == kind:
            layer.__class__ = trt.IAttentionInputLayer
            layer.attention.decomposable = True


def _profile(builder: Any, network: Any, request: BuildRequest) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if not tensor.is_shape_tensor:
            profile.set_shape(tensor.name, *request.profile[tensor.name])
        elif tensor.name in request.value_ranges:
            profile.set_shape_input(tensor.name, *request.value_ranges[tensor.name])
        else:
            way_out = f"pass --inputs that span its values, or --pin {tensor.name}=VALUE"
            obstacle = Obstacle(tensor.name, "input", "its values decide a shape", way_out)
            raise UnbuildableError("the engine needs the range of an input's values:", [obstacle])
    return profile


def _monitor(trt: Any) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if not parent:
                self.steps[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in self.steps:
                report_progress((step + 1) / max(self.steps[phase], 1))
            return True

        def phase_finish(self, phase: str) -> None:
            self.steps.pop(phase, None)

    return Monitor()


@contextmanager
def _timing_cache(runtime: Runtime, config: Any, chosen: Path | None) -> Iterator[None]:
    """RTX times nothing while it builds, so it has no use for one."""
    if runtime.is_rtx:
        yield
        return
    gpu, version = cuda.require_gpu(), runtime.load().__version__
    path = chosen or cache_folder("timing") / f"{version}-{gpu.slug}.cache"
    known = config.create_timing_cache(path.read_bytes() if path.is_file() else b"")
    if known is None or not config.set_timing_cache(known, ignore_mismatch=False):
        if chosen:
            raise MachineError(f"{chosen} is no timing cache of this GPU and TensorRT {version}")
        config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    yield
    with suppress(*([] if chosen else [ConvtoolError])):  # a read-only home must not fail a build
        write_whole(path, bytes(config.get_timing_cache().serialize()))
