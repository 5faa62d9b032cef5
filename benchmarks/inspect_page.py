"""Times the HTML page of a large graph in headless Chromium.

python -m benchmarks.inspect_page [LAYERS]
"""

import sys
import tempfile
import time
from pathlib import Path

from convtool.report.html import to_html
from tests.chromium import in_page
from tests.test_inspect_page import tangle

SCRIPT = """
const timed = (action) => {
  const start = performance.now();
  action();
  document.body.getBoundingClientRect();
  return performance.now() - start;
};
return {
  "first screen": performance.now(),
  "layout of the rest": timed(() => { while (page.picture.placeNext()); }),
  "search": timed(() => type("layer49")),
  "sort": timed(() => { type(""); click("#headings button", "Layer"); }),
  "jump to the end": timed(() => page.choose(page.view.rows.at(-1))),
  "scroll step": timed(() => { for (let n = 0; n < 100; n++) page.picture.pan(0, -100); }) / 100,
};"""

if __name__ == "__main__":
    listing = tangle(int(sys.argv[1]) if sys.argv[1:] else 5000)
    start = time.perf_counter()
    page = to_html(listing)
    times = {"writing": 1000 * (time.perf_counter() - start)}
    with tempfile.TemporaryDirectory() as folder:
        times |= in_page(page, SCRIPT, Path(folder))
    print(f"{len(listing.layers):,} layers, {len(page) / 2**20:.1f} MiB")
    for step, ms in times.items():
        print(f"{step:20}{ms:8.1f} ms")
