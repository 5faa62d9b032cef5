"""The two runtimes, and all that differs between them."""

import importlib
import importlib.util
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from convtool.errors import InputError, MachineError

_RTX_DEFAULT_GPUS = "RTX GPUs from Ampere (sm80) on"


@dataclass(frozen=True)
class Runtime:
    name: str
    module: str
    title: str
    install: str
    oldest: tuple[int, int]

    @property
    def is_rtx(self) -> bool:
        return self.name == "rtx"

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def require(self) -> None:
        if not self.is_installed:
            raise MachineError(f"{self.title} is not installed: run `{self.install}`")

    def load(self) -> Any:
        """The TensorRT module. Polygraphy follows the choice, for the whole process."""
        self.require()
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(self.is_rtx))
        try:
            trt = importlib.import_module(self.module)
        except (ImportError, OSError) as error:
            raise MachineError(f"{self.title} is installed but does not load: {error}") from error
        # Often it comes with the system, as on Jetson, where no requirement of ours has a say.
        if tuple(map(int, trt.__version__.split(".")[:2])) < self.oldest:
            raise MachineError(
                f"{self.title} {trt.__version__} is too old: convtool needs "
                f"{self.oldest[0]}.{self.oldest[1]} or later; --runtime chooses the other runtime"
            )
        return trt

    def set_targets(self, config: Any, targets: Sequence[str], gpu: Any) -> str:
        """Makes the builder aim at these GPUs, and says which ones will load the engine."""
        trt = self.load()
        wanted = [re.sub(r"[_.\s]", "", target).lower() for target in targets]
        if not self.is_rtx:
            if wanted == ["ampere+"]:
                config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
                return "GPUs from Ampere (sm80) on"
            if not set(wanted) <= {"current", gpu.architecture}:
                raise InputError(
                    f"TensorRT builds for the GPU at hand ({gpu.architecture}) or for `ampere+`; "
                    f"for --target {','.join(targets)}, build on such a GPU or use --runtime rtx"
                )
            return f"{gpu.architecture} GPUs such as the {gpu.name}"
        known = {name.lower(): value for name, value in trt.ComputeCapability.__members__.items()}
        del known["none"]
        if unknown := [target for target in wanted if target not in known]:
            raise InputError(f"--target must be among {', '.join(known)}, not '{unknown[0]}'")
        if "current" in wanted and gpu is None:
            raise MachineError("--target current needs a GPU, and this machine has none")
        if wanted:
            config.num_compute_capabilities = len(wanted)
        for index, target in enumerate(wanted):
            if not config.set_compute_capability(known[target], index):
                raise InputError(f"{self.title} refuses --target {','.join(targets)}")
        names = [gpu.architecture if target == "current" else target for target in wanted]
        return f"{', '.join(names)} GPUs" if names else _RTX_DEFAULT_GPUS


TENSORRT = Runtime("tensorrt", "tensorrt", "TensorRT", "pip install tensorrt", (10, 8))
RTX = Runtime("rtx", "tensorrt_rtx", "TensorRT-RTX", "pip install tensorrt-rtx", (1, 6))
BY_NAME = {runtime.name: runtime for runtime in (TENSORRT, RTX)}


def choose_runtime(name: str | None = None) -> Runtime:
    """`tensorrt` is an extra, so whoever installed it wants it."""
    return BY_NAME[name] if name else TENSORRT if TENSORRT.is_installed else RTX
