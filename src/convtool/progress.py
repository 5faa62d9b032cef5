"""Tells whoever is watching which stage a build is in, and keeps each stage's time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str, float | None], None]  # the stage, and the part of it that is done


class Progress:
    def __init__(self, listener: Listener | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._listener = listener or (lambda stage, done: None)

    @contextmanager
    def stage(self, name: str) -> Iterator[Callable[[float], None]]:
        """Yields a function that takes the part done, from 0 to 1."""
        self._listener(name, None)
        start = time.perf_counter()
        yield lambda done: self._listener(name, done)
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start
