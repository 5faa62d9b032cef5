import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from convtool import cache, pipeline, version
from convtool.cache import BuildCache
from convtool.files import sha256
from convtool.model_paths import locate
from convtool.options import Options
from convtool.record import EngineInfo, Record
from tests.jobs.support import build, is_cached, strict_json

pytestmark = pytest.mark.usefixtures("empty_cache")


def flip_last_bit(path, place=-4):
    """Keeps the size and the time, so only the content tells."""
    status, content = Path(path).stat(), bytearray(Path(path).read_bytes())
    content[place] ^= 1
    Path(path).write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_hit_gives_the_same_files_without_importing_onnx(folder):
    flags = ["--inputs", "convnet.npz", "--save-onnx", "built.onnx"]
    assert not is_cached("convnet.onnx", *flags)
    moved = shutil.copytree(folder, folder.with_name("moved"), ignore=lambda *_: ["built.onnx"])
    (moved / "convnet.onnx").rename(moved / "other.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "convtool", "build", "other.onnx", *flags]
    result = subprocess.run(command, cwd=moved, capture_output=True, text=True, check=True)
    assert "(cached)" in result.stdout
    assert "onnx" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert sha256(moved / "other.engine") == sha256(folder / "convnet.engine")
    assert sha256(moved / "built.onnx") == sha256(folder / "built.onnx")
    manifest = strict_json("convnet.engine.json") | {"model": "other.onnx"}
    assert strict_json(moved / "other.engine.json") == manifest


def test_gates_apply_to_a_hit_and_no_cache_passes_it_by(empty_cache):
    assert not is_cached("convnet.onnx", "--no-cache")
    assert not empty_cache.exists()
    assert not is_cached("convnet.onnx", "--max-engine-size", "1kB", code=4)
    assert is_cached("convnet.onnx", "--max-engine-size", "2kB", code=4)
    assert not is_cached("convnet.onnx", "--no-cache")


def test_external_data_counts():
    onnx.save(onnx.load("convnet.onnx"), "split.onnx", save_as_external_data=True, location="w.bin")
    assert [is_cached("split.onnx"), is_cached("split.onnx")] == [False, True]
    flip_last_bit("w.bin")
    assert not is_cached("split.onnx")
    flip_last_bit("w.bin")
    assert is_cached("split.onnx")
    Path("w.bin").unlink()
    assert "w.bin" in build("split.onnx", code=2).stderr


def test_a_damaged_or_incomplete_entry_is_built_anew(empty_cache):
    build("convnet.onnx")
    flip_last_bit(next(empty_cache.glob("*/engine")))
    assert not is_cached("convnet.onnx")
    assert strict_json("convnet.engine.json")["engine"]["sha256"] == sha256(Path("convnet.engine"))
    assert not is_cached("convnet.onnx", "--save-onnx", "built.onnx")
    assert is_cached("convnet.onnx")


def test_a_hit_restores_what_the_passes_wrote(monkeypatch):
    real = pipeline.build

    def writing_build(model, options, *rest):
        options.tuning.write_text("choices")
        options.calibration.write_text("ranges")
        return real(model, replace(options, tune=False, tuning=None, calibration=None), *rest)

    monkeypatch.setattr(pipeline, "build", writing_build)
    assert not is_cached("convnet.onnx", "--tune", "--calibration", "first.json")
    assert is_cached("convnet.onnx", "--tune", "--calibration", "c.json", "-o", "b.engine")
    assert Path("b.engine.tuning.json").read_text() == "choices"
    assert Path("c.json").read_text() == "ranges"


def test_an_unusable_cache_costs_nothing_but_time(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "convnet.npz")
    assert not is_cached("convnet.onnx")


def cache_for(machine="a GPU", **options):
    return BuildCache(locate(Path("convnet.onnx")), Options(**options), (), lambda: machine)


def store(entries, size=10):
    plan = Path("plan")
    plan.write_bytes(bytes(size))
    record = Record("m", engine=EngineInfo("rtx", "1", "", size, sha256(plan)))
    entries.store(record, {"engine": plan})


@pytest.mark.parametrize("changed", ["convnet.onnx", "set/a.npz", "t.json", "c.json", "pin.npy"])
def test_each_file_is_part_of_the_key(changed):
    Path("set").mkdir()
    for name in ["set/a.npz", "t.json", "c.json", "pin.npy"]:
        Path(name).write_text("content")
    options = {"inputs": "set", "tuning": "t.json", "calibration": "c.json", "pin": "k=pin.npy"}
    store(cache_for(**options))
    assert cache_for(**options).find([])
    flip_last_bit(changed)
    assert not cache_for(**options).find([])


def test_options_machine_versions_and_source_are_part_of_the_key(monkeypatch, tmp_path):
    store(cache_for())
    assert cache_for(max_latency=1, report="r.json").find([])
    for changed in [{"machine": "another"}, {"tf32": False}, {"tolerance": 0.1}, {"shape": "x=1"}]:
        assert not cache_for(**changed).find([])
    (tmp_path / "tensorrt_rtx-99.dist-info").mkdir()
    for change in [
        lambda patch: patch.setattr(version, "__version__", "99"),
        lambda patch: patch.setattr(cache, "_own_source", lambda: "edited"),
        lambda patch: patch.syspath_prepend(tmp_path),
    ]:
        with monkeypatch.context() as patch:
            change(patch)
            assert not cache_for().find([])
    assert cache_for().find([])


def test_arrays_are_keyed_on_values_type_and_shape():
    values = np.zeros((2, 3), np.float32)
    store(cache_for(inputs={"x": values}))
    assert cache_for(inputs={"x": np.asfortranarray(values)}).find([])
    for other in [values + 1, values.T, values.view(np.int32)]:
        assert not cache_for(inputs={"x": other}).find([])


def test_a_model_that_changes_during_the_build_is_not_stored():
    entries, original = cache_for(), Path("convnet.onnx").read_bytes()
    Path("convnet.onnx").write_bytes(original + b"edited")
    store(entries)
    assert cache.entries() == []


def test_the_least_recently_used_entry_makes_room(monkeypatch):
    monkeypatch.setenv("CONVTOOL_CACHE_SIZE", "25kB")
    for level in (1, 2):
        store(cache_for(opt_level=level), 10_000)
    for _, _, entry in cache.entries():
        os.utime(entry, (0, 0))
    assert cache_for(opt_level=1).find([]).restore({}, Path)
    store(cache_for(opt_level=3), 10_000)
    store(cache_for(opt_level=4), 30_000)
    kept = [level for level in (1, 2, 3, 4) if cache_for(opt_level=level).find([])]
    assert kept == [1, 3]
