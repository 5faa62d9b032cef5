"""Runs ModelOpt's ONNX quantizer on the named layers and no others; for quantization.py.

python benchmarks/quantization_modelopt.py MODEL SAMPLES OUT.onnx int8|fp8 METHOD LAYER...
"""

import re
import sys
from pathlib import Path

import numpy as np
from modelopt.onnx.quantization import quantize

if __name__ == "__main__":
    model, folder, output, precision, method, *layers = sys.argv[1:]
    samples = [dict(np.load(path)) for path in sorted(Path(folder).glob("*.npz"))]
    shapes = [f"{name}:{'x'.join(map(str, values.shape))}" for name, values in samples[0].items()]
    quantize(
        model,
        precision,
        {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]},
        method,
        calibration_shapes=",".join(shapes),
        calibration_eps=["cpu"],
        nodes_to_quantize=[f"^{re.escape(layer)}$" for layer in layers],
        disable_mha_qdq=True,
        output_path=output,
        log_level="ERROR",
    )
