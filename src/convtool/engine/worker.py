"""A child process that runs this package's functions, so that an abort in TensorRT is an error."""

import importlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import IO, Any, Self

from convtool.engine.runtime import BY_NAME, Runtime
from convtool.errors import ConvtoolError

_replies: IO[bytes] | None = None  # set in the child


class WorkerDied(Exception):
    pass


class Worker:
    """Starts with the first `start` or `call`, and anew after it has died."""

    def __init__(self, runtime: Runtime, environment: dict[str, str] | None = None) -> None:
        self.runtime = runtime
        self.environment = environment or {}
        self._process: Any = None

    def start(self) -> None:
        """Returns at once: the child loads TensorRT while the caller goes on."""
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the child
            # -P: nothing is imported from the working directory, where a stranger's model may lie.
            code = f"from {__name__} import serve; serve({self.runtime.name!r})"
            path = os.pathsep.join(filter(None, sys.path))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "PYTHONPATH": path, **self.environment},
            )

    def call(
        self, function: str, *args: Any, on_progress: Callable[..., None] | None = None
    ) -> Any:
        """Calls `module.function` of this package with the runtime and `args`."""
        self.runtime.require()
        self.start()
        try:
            _send(self._process.stdin, (function, args))
            while (reply := pickle.load(self._process.stdout))[0] == "progress":
                if on_progress:
                    on_progress(*reply[1])
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-3:]
            self.close()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise WorkerDied("\n".join([f"{self.runtime.title} {how}", *last_words])) from None
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def kill(self) -> None:
        """Makes a call that another thread is waiting in fail."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def report_progress(*details: Any) -> None:
    """Passes `details` to the caller's `on_progress`."""
    if _replies is not None:
        _send(_replies, ("progress", details))


def serve(runtime_name: str) -> None:
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # TensorRT prints to standard output
    requests: queue.Queue = queue.Queue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the parent is gone, even if it was killed in the middle of a build

    threading.Thread(target=listen, daemon=True).start()
    runtime = BY_NAME[runtime_name]
    importlib.import_module("convtool.engine.builder").warm_up(runtime)
    while True:
        function, args = requests.get()
        module, _, name = function.rpartition(".")
        try:
            result = getattr(importlib.import_module(f"convtool.engine.{module}"), name)(
                runtime, *args
            )
            _send(_replies, ("result", result))
        except ConvtoolError as error:
            _send(_replies, ("error", error))
        except Exception:
            _send(_replies, ("error", RuntimeError(traceback.format_exc())))
