"""Each target is built in a process of its own, so that even a crash hides no other target."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from convtool.errors import ConvtoolError, MachineError
from convtool.interrupts import interruptible
from convtool.job import Job
from convtool.progress import Listener
from convtool.report.outcome import Outcome


class Child:
    def __init__(self, job: Job, timed: bool) -> None:
        self._job, self._request = job, pickle.dumps((job, timed))
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def outcome(self, on_progress: Listener) -> Outcome:
        start = time.perf_counter()
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError), self._process:
            self._process.stdin.write(self._request)
            self._process.stdin.flush()
            while not isinstance(message := pickle.load(self._process.stdout), Outcome):
                on_progress(*message)
            return message
        status, seconds = self._process.wait(), time.perf_counter() - start
        killed = f"the build was killed by signal {-status}; if memory ran out, try a lower -j"
        error = MachineError(killed if status < 0 else "the build's process was stopped")
        return Outcome(self._job.name, self._job.output, error=error, seconds=seconds)

    def stop(self) -> None:
        """Returns at once; the child removes its drafts and ends."""
        self._process.terminate()
        with suppress(OSError, ValueError):  # it has ended already
            self._process.stdin.close()


def _answer() -> None:
    from convtool.jobs import attempt

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    def end_with_parent() -> None:
        os.read(0, 1)  # returns once the parent stops us or is gone, even if it was killed
        while True:  # of two signals at once, Python may notice neither before its next long wait
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)

    job, timed = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    outcome = attempt(job, lambda *stage: send(stage), timed)
    if outcome.error and not isinstance(outcome.error, ConvtoolError):
        outcome.error = ConvtoolError(outcome.message)  # a traceback does not survive pickling
    send(outcome)


def serve() -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError, EOFError), interruptible():
        _answer()
        os._exit(0)
    os._exit(1)  # a reply that nobody reads any more must not be flushed
