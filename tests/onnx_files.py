"""ONNX files written without convtool, and run without it."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.converters import read_model
from convtool.graph.export import export
from convtool.options import Options
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from convtool.source import prepare


def parsed(text, opset=17, **constants):
    """A graph in ONNX's text syntax, with `constants` as its initializers."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}'
    )
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def saved(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf", **options)
    return path


def run_onnx(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def through_all_passes(path, feed, **options):
    """The rewritten graph, which must compute what ONNX Runtime makes of the file."""
    source = prepare(read_model(path), Options(inputs=feed, **options), Target())
    graph = rewrite_exactly(source.graph, Schedule(Target())).graph
    expected = run_onnx(onnx.load(path, format="protobuf"), feed)
    for stage in (source.graph, graph):
        onnx.checker.check_model(export(stage).whole())
        for actual, wanted in zip(emulated(stage)(feed), expected, strict=True):
            assert relative_error(actual, wanted) < 1e-5
    return graph
