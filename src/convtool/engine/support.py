"""Asks the runtime's parser what it takes. Runs in the worker."""

from convtool.engine.builder import new_parser, parser_errors
from convtool.engine.runtime import Runtime


def refusals(runtime: Runtime, models: list[bytes]) -> list[str | None]:
    """For each serialized ONNX model, why the parser refuses it, or None."""
    answers: list[str | None] = []
    for model in models:
        _builder, _network, parser = new_parser(runtime)
        accepted = parser.parse(model)
        answers.append(None if accepted else "; ".join(e.reason for e in parser_errors(parser)))
    return answers
