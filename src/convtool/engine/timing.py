"""How long an engine and its layers take on the GPU. Copies to and from the host are left out."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from filelock import FileLock

from convtool.engine import cuda
from convtool.engine.runner import Engine
from convtool.errors import MachineError
from convtool.files import cache_folder
from convtool.options import format_shape
from convtool.record import Latency

WARM_UP_SECONDS = 0.05  # lets the clocks rise


def measure_latency(engine: Engine, inputs: Mapping[str, np.ndarray], runs: int = 200) -> Latency:
    engine.run(inputs)
    with _turn(engine.gpu), _launcher(engine) as (launch, is_graph):
        deadline = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < deadline:
            launch()
            engine.stream.wait()
        times = _time_launches(engine.stream, launch, runs)
    shapes = " ".join(f"{name}={format_shape(values.shape)}" for name, values in inputs.items())
    median, p99 = np.percentile(times, [50, 99])
    return Latency(engine.gpu.name, shapes, float(median), float(p99), runs, is_graph)


@contextmanager
def _turn(gpu: cuda.Gpu) -> Iterator[None]:
    """Parallel builds take turns to time, or each would slow the other."""
    lock = FileLock(cache_folder("locks") / gpu.slug)
    with suppress(OSError):  # with no cache to write to, the timing goes ahead all the same
        lock.acquire(poll_interval=0.005)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _launcher(engine: Engine) -> Iterator[tuple[Callable[[], Any], bool]]:
    """Replays a CUDA graph, unless the engine needs the host in the middle of a run."""
    driver, stream = cuda.driver(), engine.stream.handle
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    cuda.call("cuStreamBeginCapture", stream, mode)
    try:
        engine.enqueue()
        captured = True
    except MachineError:
        captured = False
    status, graph = driver.cuStreamEndCapture(stream)
    if int(status) or not captured:
        yield engine.enqueue, False
        return
    executable = cuda.call("cuGraphInstantiate", graph, 0)
    try:
        yield lambda: cuda.call("cuGraphLaunch", executable, stream), True
    finally:
        driver.cuGraphExecDestroy(executable)
        driver.cuGraphDestroy(graph)


def _time_launches(stream: cuda.Stream, launch: Callable[[], Any], runs: int) -> list[float]:
    events = [cuda.call("cuEventCreate", 0) for _ in range(runs + 1)]
    launch()  # keeps the GPU busy while the first timed run is queued
    cuda.call("cuEventRecord", events[0], stream.handle)
    for event in events[1:]:
        launch()
        cuda.call("cuEventRecord", event, stream.handle)
    stream.wait()
    times = [cuda.call("cuEventElapsedTime", *events[run : run + 2]) for run in range(runs)]
    for event in events:
        cuda.call("cuEventDestroy", event)
    return times


def profile_layers(
    engine: Engine, inputs: Mapping[str, np.ndarray], runs: int = 20
) -> dict[str, float]:
    """Each layer's median time in ms. Timing layers apart adds a few microseconds to each."""
    trt, times = engine.runtime.load(), defaultdict(list)

    class Profiler(trt.IProfiler):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)

        def report_layer_time(self, layer: str, ms: float) -> None:
            times[layer].append(ms)

    engine.run(inputs)
    engine.context.profiler = engine.profiler = Profiler()  # type: ignore[attr-defined]
    engine.context.enqueue_emits_profile = True
    try:
        for _ in range(runs):
            engine.enqueue()
            engine.stream.wait()
    finally:  # else every later run waits for the GPU, and cannot be captured
        engine.context.enqueue_emits_profile = False
    return {layer: float(np.median(values)) for layer, values in times.items()}
