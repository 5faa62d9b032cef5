"""One thing to build, and the files that it reads and writes."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from convtool.errors import InputError
from convtool.files import sample_files
from convtool.model_paths import locate
from convtool.options import Options
from convtool.report.manifest import manifest_path

if TYPE_CHECKING:
    from convtool.graph.model import Model


@dataclass(frozen=True)
class Job:
    model: "Path | Model"
    output: Path
    options: Options
    name: str
    makes_engine: bool = True
    in_project: bool = False

    def __post_init__(self) -> None:
        if not self.output.name or self.output.name == "..":
            raise InputError(f"cannot write {self.output}: it is a folder; name a file")
        if self.options.tune and self.options.tuning is None:
            tuning = self.output.with_name(f"{self.output.name}.tuning.json")
            object.__setattr__(self, "options", replace(self.options, tuning=tuning))

    @classmethod
    def single(
        cls, model: "Path | Model", output: Path | None, options: Options, makes_engine: bool
    ) -> Self:
        path = model if isinstance(model, Path) else model.path
        name = path.stem
        with suppress(InputError):  # the build says so, and that reaches the reports
            name = locate(path).name
        return cls(model, output or Path(f"{name}.engine"), options, name, makes_engine)

    @property
    def manifest(self) -> Path | None:
        return manifest_path(self.output) if self.makes_engine else None

    def by_products(self) -> dict[str, Path]:
        """The files that the passes write themselves, by option."""
        options = self.options
        files = {"tuning": options.tuning} if options.tune and options.tuning else {}
        if options.calibration and not os.path.exists(options.calibration):  # noqa: PTH110 - never raises
            files["calibration"] = options.calibration
        return files

    def outputs(self) -> list[Path]:
        """All but the reports."""
        files = [self.output, self.manifest, self.options.save_onnx, self.options.timing_cache]
        return [*filter(None, files), *self.by_products().values()]

    def inputs(self) -> list[Path]:
        """As far as they can be found without reading the model."""
        options = self.options
        files = [self.model] if isinstance(self.model, Path) else list(self.model.files)
        with suppress(InputError):
            files += locate(self.model).files if isinstance(self.model, Path) else []
        with suppress(InputError):
            files += sample_files(options.inputs) if isinstance(options.inputs, Path) else []
        files += [value for value in options.pin.values() if isinstance(value, Path)]
        written = self.by_products()
        files += [getattr(options, n) for n in ("tuning", "calibration") if n not in written]
        return list(filter(None, [*files, options.baseline]))
