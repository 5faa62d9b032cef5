"""Times a cold build and a cache hit, as whole processes. The target is a ratio of 5 or more.

python benchmarks/cache_hit.py MODEL [flags of `convtool build`]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5


def timed_build(folder: str, expect_hit: bool) -> float:
    command = [sys.executable, "-m", "convtool", "build", *sys.argv[1:]]
    start = time.perf_counter()
    result = subprocess.run(
        [*command, "-o", Path(folder, "hit.engine" if expect_hit else "cold.engine")],
        # With bytecode, as an installed package has it.
        env=os.environ | {"XDG_CACHE_HOME": folder, "PYTHONDONTWRITEBYTECODE": ""},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert ("(cached)" in result.stdout) == expect_hit, result.stdout
    return time.perf_counter() - start


def main() -> None:
    cold, hit = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            cold.append(timed_build(folder, expect_hit=False))
            hit.append(timed_build(folder, expect_hit=True))
    for name, times in [("cold", cold), ("hit", hit)]:
        print(f"{name:5} {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    print(f"ratio {statistics.median(cold) / statistics.median(hit):.1f}, medians of {ROUNDS}")


if __name__ == "__main__":
    main()
