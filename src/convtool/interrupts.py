"""Signals as exceptions, so that drafts are removed and child processes ended on the way out."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    # What `nohup` has switched off stays off.
    numbers = [n for n in _SIGNALS if is_main and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, old)


def interruptible() -> AbstractContextManager[None]:
    def interrupt(number: int, frame: object) -> None:
        if not isinstance(sys.exception(), KeyboardInterrupt):  # else it is cleaning up already
            raise Interrupted(number)

    return _handled_by(interrupt)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Signals take effect once the block has ended."""
    waiting: list[int] = []
    try:
        with _handled_by(lambda number, frame: waiting.append(number)):
            yield
    finally:
        if waiting:
            signal.raise_signal(waiting[0])
