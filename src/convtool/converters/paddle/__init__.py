"""Reads a Paddle inference model: either graph format becomes a Program, and that a Graph."""

from pathlib import Path

from convtool.converters.model_files import refuse_impostor
from convtool.converters.paddle import operators  # noqa: F401 - fills the registry
from convtool.converters.paddle.layer import OPERATORS
from convtool.converters.paddle.program import MALFORMED, Program
from convtool.converters.paddle.shape_hints import read_shape_hints
from convtool.converters.paddle.translate import Translator
from convtool.converters.paddle.weights import read_weights
from convtool.errors import InputError
from convtool.graph.model import Model
from convtool.model_paths import locate

__all__ = ["OPERATORS", "read_paddle"]


def read_paddle(path: Path) -> Model:
    paths = locate(path)
    program = read_program(paths.graph)
    OPERATORS.refuse_unknown((op.name, op.type) for op in program.main.walk())
    weights, files = read_weights(paths, program)
    translator = Translator(paths.graph, program)
    graph = translator.translate(weights)
    model = Model(graph, paths.graph, "Paddle", [paths.graph, *files], notes=list(translator.notes))
    if paths.config:
        model.files.append(paths.config)
        model.shape_hints = read_shape_hints(paths.config)
    return model


def read_program(path: Path) -> Program:
    refuse_impostor(path)
    if path.suffix.lower() == ".json":
        from convtool.converters.paddle.pir import parse
    else:
        from convtool.converters.paddle.legacy import parse
    try:
        program = parse(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except MALFORMED as error:
        raise InputError(
            f"{path} is no Paddle model, or it is cut off or damaged ({error})"
        ) from error
    if not program.outputs:
        raise InputError(f"{path} has no outputs: it is cut off, or not exported for inference")
    return program
