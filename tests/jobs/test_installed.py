import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.support import ROOT


def call(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.download
@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs git")
def test_convtool_builds_a_model_once_installed_from_a_wheel_and_from_git(tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    scripts = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    pip = [scripts / "python", "-m", "pip", "-q"]
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    head = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    for source in [next(tmp_path.glob("convtool-*.whl")), f"git+{ROOT.as_uri()}@{head}"]:
        call(*pip, "install", source)
        where = call(scripts / "python", "-c", "import convtool; print(convtool.__file__)")
        assert Path(where).is_relative_to(tmp_path)
        call(scripts / "convtool", "build", "convnet.onnx", "--inputs", "convnet.npz", "--no-cache")
        assert Path("convnet.engine").read_bytes()[1:4] == b"trt"
        Path("convnet.engine").unlink()
        call(*pip, "uninstall", "--yes", "convtool")
