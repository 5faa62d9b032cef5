"""Has Paddle-Lite's optimizer fuse some legacy cases. The expected values stay Paddle's."""

import tempfile
from pathlib import Path

from archives import legacy_graphs, pack
from paddlelite.lite import Opt

with tempfile.TemporaryDirectory() as folder:
    for graph in legacy_graphs(["mobile_blocks", "frozen_convolutions"], Path(folder)):
        weights = graph.with_suffix(".pdiparams")
        optimizer = Opt()
        optimizer.set_model_file(str(graph))
        optimizer.set_param_file(str(weights))
        optimizer.set_valid_places("arm")
        optimizer.set_model_type("protobuf")
        optimizer.set_optimize_out(str(graph.parent))
        optimizer.run()
        graph.unlink()
        weights.unlink()
    pack(Path(folder), "lite")
