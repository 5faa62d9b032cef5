"""Whatever happens: no half-written file, no stray process, no wrong manifest, nothing lost."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import onnx
import pytest

import convtool as api
from convtool import jobs, pipeline
from convtool.engine.worker import Worker
from convtool.interrupts import Interrupted, interruptible
from convtool.publication import Publication
from convtool.report.manifest import read_manifest
from tests.helpers import convtool
from tests.jobs.support import COMMAND, build, snapshot, strict_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, pipes and /proc")


@pytest.fixture
def old_files():
    Path("convnet.engine").write_text("the old engine")
    Path("convnet.engine.json").write_text("its manifest")
    return snapshot()


def members(session):
    """The living processes of a session, and their parents."""
    found = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, _, owner = status.read_text().rpartition(")")[2].split()[:4]
            if int(owner) == session and state != "Z":
                found[int(status.parent.name)] = int(parent)
    return found


def start(*arguments):
    return subprocess.Popen(
        [*COMMAND, "build", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def stalling(tmp_path):
    """Samples that a build waits for without end. Opening them to write waits for that build."""
    os.mkfifo(pipe := tmp_path / "stall.npz")
    return pipe


@pytest.mark.parametrize("what", ["convnet.onnx", "../convtool.toml"])
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_no_trace(what, name, code, old_files, tmp_path):
    target = "[targets.a]\nmodel = 'work/convnet.onnx'\noutput = 'work/convnet.engine'"
    (tmp_path / "convtool.toml").write_text(f"{target}\n[targets.b]\nmodel = 'work/convnet.onnx'")
    pipe = stalling(tmp_path)
    process = start(what, "--inputs", pipe)
    with pipe.open("wb"):
        assert len(members(process.pid)) > 1
        send = os.killpg if name == "SIGINT" else os.kill  # Ctrl-C reaches the whole group
        send(process.pid, signal.Signals[name])
        _, errors = process.communicate(timeout=60)
        deadline = time.monotonic() + 30
        while members(process.pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not members(process.pid)
    assert process.returncode == code
    assert "Traceback" not in errors
    assert snapshot() == old_files


def test_a_killed_target_hides_no_other(tmp_path):
    pipe = stalling(tmp_path)
    targets = f"targets.a.inputs = '{pipe}'\ntargets.b = {{}}\ndefaults.model = 'convnet.onnx'"
    Path("convtool.toml").write_text(targets)
    process = start("--report", "r.json")
    with pipe.open("wb"):
        (child,) = [pid for pid, parent in members(process.pid).items() if parent == process.pid]
        os.kill(child, signal.SIGKILL)
        process.communicate(timeout=120)
    assert [target["exit_code"] for target in strict_json("r.json")["targets"]] == [5, 0]


@pytest.mark.parametrize("stage", ["reading", "building"])
def test_a_killed_builder_is_an_error(stage, old_files, monkeypatch):
    workers = []
    monkeypatch.setattr(jobs, "Worker", lambda *a: workers.append(Worker(*a)) or workers[-1])

    def kill(current, done):
        if current == stage:
            workers[0]._process.kill()

    with pytest.raises(api.ConvtoolError, match="killed by signal 9"):
        api.build("convnet.onnx", cache=False, on_progress=kill)
    assert snapshot() == old_files


def test_an_interrupt_after_the_engine_was_drafted(old_files):
    def interrupt(stage, done):
        if stage == "saving":
            assert list(Path().glob(".convtool-*"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.build("convnet.onnx", cache=False, save_onnx="built.onnx", on_progress=interrupt)
    assert snapshot() == old_files


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_a_disk_without_room_for_the_engine(flags, old_files):
    import resource

    build("convnet.onnx", "-o", "../fills-the-cache.engine")
    result = subprocess.run(
        [*COMMAND, "build", "convnet.onnx", *flags],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert result.returncode == 5, result.stderr
    assert "cannot write convnet.engine:" in result.stderr
    assert snapshot() == old_files


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o convnet.onnx", "the input convnet.onnx"),
        ("-o link.onnx", "the input convnet.onnx"),
        ("-o new/../convnet.onnx", "the input convnet.onnx"),
        ("--save-onnx convnet.onnx", "the input convnet.onnx"),
        ("--inputs . --junit convnet.npz", "the input convnet.npz"),
        ("--baseline convnet.npz --report convnet.npz", "the input convnet.npz"),
        ("--tuning convnet.npz -o convnet.npz", "the input convnet.npz"),
        ("--tune --tuning convnet.onnx", "the input convnet.onnx"),
        ("--report convnet.engine.json", "another output"),
        ("--junit r --markdown r", "another output"),
        ("-o new --report new/r.json", "its folder is another output"),
        ("-o .", "a folder"),
        ("-o ../work", "a folder"),
        ("-o pipe", "no regular file"),
        ("-o convnet.npz/m.engine", "cannot write convnet.npz/m.engine"),
        ("--report convnet.npz/r.json", "cannot write convnet.npz/r.json"),
        (f"-o {'long' * 99}", "too long"),
        ("-o loop/m.engine", "cannot write loop"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_is_read(flags, cause, monkeypatch):
    Path("link.onnx").symlink_to("convnet.onnx")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")
    before = snapshot()
    monkeypatch.setattr(jobs, "load", lambda path: pytest.fail("the long work began"))
    assert cause in build("convnet.onnx", "--no-cache", *flags.split(), code=2).stderr
    assert snapshot() == before


def test_a_folder_without_write_permission():
    Path("closed").mkdir(0o555)
    if os.access("closed", os.W_OK):
        pytest.skip("this user may write anywhere")
    assert "Permission denied" in build("convnet.onnx", "-o", "closed/m.engine", code=2).stderr


@pytest.mark.parametrize("flag", ["-o", "--save-onnx", "--report"])
def test_a_weights_file_is_an_input_too(flag):
    onnx.save(onnx.load("convnet.onnx"), "split.onnx", save_as_external_data=True, location="w.bin")
    build("split.onnx")
    before = snapshot()
    for cache in [[], ["--no-cache"]]:
        assert "the input w.bin" in build("split.onnx", flag, "w.bin", *cache, code=2).stderr
    assert snapshot() == before


def test_two_builds_to_one_path():
    processes = [start("convnet.onnx", "--no-cache", "--precision", p) for p in ("fp32", "fp16")]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    assert read_manifest(Path("convnet.engine"))
    assert not list(Path().glob(".*"))


def publish(text):
    with Publication(Path("engine"), Path("manifest")) as publication:
        for name in ("engine", "manifest"):
            publication.draft(Path(name)).write_text(text)
        publication.commit()


def published():
    return [Path(name).read_text() for name in ("engine", "manifest") if Path(name).exists()]


def before_each_rename(monkeypatch, action):
    real = Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: action(new) or real(old, new))


def test_at_no_moment_has_an_engine_the_wrong_manifest(monkeypatch):
    seen = []
    before_each_rename(monkeypatch, lambda _: seen.append(set(published())) or time.sleep(0.002))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(publish, "abcdefgh"))
    assert max(map(len, seen)) == 1
    assert len(published()) == 2


def test_a_signal_waits_for_the_last_rename(monkeypatch):
    publish("old")
    before_each_rename(monkeypatch, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted), interruptible():
        publish("new")
    assert published() == ["new", "new"]


def test_an_engine_that_cannot_be_replaced_keeps_its_manifest(monkeypatch):
    def refuse(destination):
        if destination == Path("engine"):
            raise OSError(errno.EBUSY, "it is in use")

    publish("old")
    before_each_rename(monkeypatch, refuse)
    with pytest.raises(api.InputError, match="cannot write engine: it is in use"):
        publish("new")
    assert published() == ["old", "old"]


def test_an_unexpected_exception_is_called_a_bug(monkeypatch):
    monkeypatch.setattr(pipeline, "build", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="bug in convtool"):  # so Python exits 1
        convtool("build", "convnet.onnx", "--no-cache", "--report", "r.json")
    (target,) = strict_json("r.json")["targets"]
    assert target["exit_code"] == 1 and "ZeroDivisionError" in target["error"]
