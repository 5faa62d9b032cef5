"""Writes operators.md from the converters' registries: `python docs/make_operators.py`."""

from pathlib import Path

from convtool.converters import mnn, paddle
from convtool.converters.registry import Registry

PAGE = Path(__file__).with_name("operators.md")
HEAD = """\
# Operators

The Paddle and MNN operators that convtool converts. Names in parentheses share the converter of the
name before them, and are not counted. `python docs/make_operators.py` writes this page.
"""


def section(registry: Registry) -> str:
    families: dict[str, list[str]] = {}
    for name, aliases in sorted(registry.aliases.items()):
        converter = registry.converters[name]
        module = getattr(converter, "func", converter).__module__  # of a partial function, too
        others = f" ({', '.join(f'`{alias}`' for alias in aliases)})" if aliases else ""
        family = module.rpartition(".")[2].replace("_", " ")
        families.setdefault(family, []).append(f"`{name}`{others}")
    rows = [f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items())]
    title = f"## {registry.format_name}: {len(registry.aliases)} operators"
    return "\n".join([title, "", "| family | operators |", "|---|---|", *rows, ""])


def page() -> str:
    return "\n".join([HEAD, section(paddle.OPERATORS), section(mnn.OPERATORS)])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
