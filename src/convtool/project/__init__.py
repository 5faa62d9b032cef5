"""Several builds, described in a convtool.toml."""

from convtool.project.running import build_project

__all__ = ["build_project"]
