import shutil

import pytest

from convtool.engine import plugin_kernels
from convtool.engine.plugins import imports_plugins
from convtool.engine.runtime import choose_runtime
from tests.plugins.devices import CXX, Cpu, Gpu


@pytest.fixture
def cpu(monkeypatch):
    if not shutil.which(CXX[0]):
        pytest.skip("needs a C++ compiler")
    device = Cpu()
    monkeypatch.setattr(plugin_kernels, "load", lambda variant: None)
    monkeypatch.setattr(plugin_kernels, "start", device.start)
    return device


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return Gpu() if request.param == "gpu" else request.getfixturevalue("cpu")


@pytest.fixture
def runtime_with_plugins():
    runtime = choose_runtime()
    if not imports_plugins(runtime):
        pytest.skip(f"{runtime.title} {runtime.load().__version__} imports no plugins")
    return runtime
