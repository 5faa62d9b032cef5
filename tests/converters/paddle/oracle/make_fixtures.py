"""Regenerates ../fixtures with real Paddle. Run it once with each version, in this order:

python make_fixtures.py    # paddlepaddle 2.6.2: legacy.tar.xz
python make_fixtures.py    # paddlepaddle 3.0.0: pir1.tar.xz
python make_fixtures.py    # paddlepaddle 3.3.1: pir4.tar.xz and translated.tar.xz
    python optimize_with_lite.py    # paddlelite 2.10, on Python 3.9: lite.tar.xz
"""

import tempfile
from pathlib import Path

import export_models
import layer_cases  # noqa: F401
import legacy_cases
import math_cases  # noqa: F401
import paddle
import recording
import tensor_cases  # noqa: F401
from archives import legacy_graphs, pack

FORMAT = {"2.6.2": "legacy", "3.0.0": "pir1", "3.3.1": "pir4"}[paddle.__version__]
SUFFIX = ".json" if recording.IS_PIR else ".pdmodel"


def record(name, folder):
    function, inputs, _ = recording.CASES[name]
    is_dynamic = any(size < 0 for spec in inputs for size in spec.shape)
    for variant in ["fixed", "free"][: 1 + is_dynamic]:
        prefix = folder / f"{name}-{variant}" / "model"
        recording.export(function, inputs, variant == "free", prefix)
        feed = recording.samples(name, inputs)
        outputs = recording.run(prefix.with_suffix(SUFFIX), feed)
        recording.save_values(prefix.with_name("values.npys"), feed, outputs)


def operators_of_this_version():
    if recording.IS_PIR:
        return dir(paddle.base.libpaddle.pir.ops)
    return list(paddle.base.framework.OpProtoHolder.instance().op_proto_map)


def translate_legacy_cases(folder):
    """The expected values stay those of the legacy kernels."""
    for graph in legacy_graphs(legacy_cases.TRANSLATED, folder):
        recording.translate(graph, graph)
        graph.unlink()


def main():
    paddle.enable_static()
    with tempfile.TemporaryDirectory() as made, tempfile.TemporaryDirectory() as translated:
        for name, (_, _, only) in recording.CASES.items():
            if FORMAT.startswith(only or ""):
                record(name, Path(made))
        paddle.disable_static()
        for name in export_models.SMALL:
            export_models.export(name, Path(made, f"{name}-free"))
        paddle.enable_static()
        Path(made, "operators.txt").write_text("\n".join(sorted(operators_of_this_version())))
        pack(Path(made), FORMAT)
        if FORMAT == "pir4":
            translate_legacy_cases(Path(translated))
            pack(Path(translated), "translated")


if __name__ == "__main__":
    main()
