"""`run`, `verify` and `bench`."""

import click

COMMANDS: list[click.Command] = []
