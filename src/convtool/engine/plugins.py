"""Registers convtool's plugins with TensorRT."""

import atexit
import importlib.util
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from convtool.engine.runtime import Runtime
from convtool.errors import MachineError
from convtool.files import writing
from convtool.plugins.spec import FIELDS

FIRST_RTX_WITH_PLUGINS = (1, 7)
_RTX_LIBRARY = "libtensorrt_rtx.so"


def worker_environment(runtime: Runtime) -> dict[str, str]:
    """What a worker that builds plugins needs in its environment."""
    folder = _folder_with_rtx_link() if runtime.is_rtx else None
    paths = filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(paths)} if folder else {}


@cache
def _folder_with_rtx_link() -> str | None:
    """RTX's parser opens its library by a name that the wheel lacks, and aborts if that fails."""
    package = importlib.util.find_spec("tensorrt_rtx_libs")
    places = package and package.submodule_search_locations
    libraries = [path for place in places or () for path in Path(place).glob(f"{_RTX_LIBRARY}.*")]
    if not libraries:  # Windows, or NVIDIA's archive, which has that name
        return None
    with writing(Path(tempfile.gettempdir())):
        folder = tempfile.mkdtemp(prefix="convtool-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        Path(folder, _RTX_LIBRARY).symlink_to(min(libraries).absolute())
    return folder


def imports_plugins(runtime: Runtime) -> bool:
    """By version, because RTX 1.6 has all the classes and a registry, but never looks in it."""
    version = tuple(map(int, runtime.load().__version__.split(".")[:2]))
    return not runtime.is_rtx or version >= FIRST_RTX_WITH_PLUGINS


def register_plugins(runtime: Runtime, will_run: bool = False) -> None:
    """Does nothing the second time. Building under `tensorrt` runs the plugins, to time them."""
    from convtool.plugins.compiler import require_nvrtc

    trt = runtime.load()
    if not imports_plugins(runtime):
        raise MachineError(
            f"{runtime.title} {trt.__version__} imports no plugins: run `pip install -U "
            "tensorrt-rtx` for 1.7 or later, use --runtime tensorrt, or build without --plugins"
        )
    if will_run or not runtime.is_rtx:
        require_nvrtc()  # now, because TensorRT swallows what a plugin raises
    _register_once(runtime)


@cache
def _register_once(runtime: Runtime) -> None:
    from convtool.engine.plugin_classes import creators

    for creator in creators(runtime).values():
        runtime.load().get_plugin_registry().register_creator(creator, "")


def register_plugins_for(runtime: Runtime, plan: bytes) -> None:
    """Registers the plugins if the plan holds any."""
    if any(name.encode() in plan for name in FIELDS):
        register_plugins(runtime, will_run=True)
