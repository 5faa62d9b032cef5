import json
import sys
from pathlib import Path

from tests.helpers import convtool

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"
COMMAND = [sys.executable, "-m", "convtool"]


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    return json.loads(Path(path).read_bytes(), parse_constant=refuse)


def snapshot(folder="."):
    """Every file's content, hidden ones included."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def build(*arguments, code=0):
    result = convtool("build", *arguments)
    assert result.exit_code == code, result.output
    return result


def is_cached(*arguments, code=0):
    return "(cached)" in build(*arguments, code=code).stdout
