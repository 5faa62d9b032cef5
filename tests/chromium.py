"""Runs a script in a page, in headless Chromium."""

import json
import os
import shutil
import subprocess
from urllib.parse import unquote

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1440,900 --dump-dom"
).split()
_WATCH = (
    "<script>var errors = []; addEventListener('error', (e) => errors.push(e.message))</script>"
)
_RUN = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const click = (selector, text) => all(selector).find((each) => each.textContent.includes(text))
  .dispatchEvent(new MouseEvent("click", { bubbles: true }));
const type = (text) =>
  Object.assign(all("#search")[0], { value: text }).dispatchEvent(new Event("input"));
const press = (key) => dispatchEvent(new KeyboardEvent("keydown", { key }));
let result = null;
try { result = (() => { SCRIPT })(); } catch (error) { errors.push(error.stack); }
document.title = `RESULT ${encodeURIComponent(JSON.stringify([errors, result]))} END`;
</script>"""


def in_page(page, script, folder):
    """What the script returns. An error anywhere in the page fails the test."""
    path = folder / "driven.html"
    driven = page.replace("<body>", f"<body>{_WATCH}", 1) + _RUN.replace("SCRIPT", script)
    path.write_text(driven, "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [BROWSER, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", path.as_uri()]
    dumped = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()
    errors, result = json.loads(unquote(dumped.split("<title>RESULT ")[1].split(" END")[0]))
    assert errors == []
    return result
