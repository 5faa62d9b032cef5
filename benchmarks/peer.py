"""The pipeline that convtool is measured against: onnxslim, then ModelOpt's AutoCast.

python benchmarks/peer.py MODEL.onnx INPUTS.npz OUT.onnx
"""

import sys

import onnx
import onnxslim
from modelopt.onnx.autocast import convert_to_mixed_precision


def convert(model: str, inputs: str, output: str) -> None:
    onnxslim.slim(model, output)
    mixed = convert_to_mixed_precision(output, keep_io_types=True, calibration_data=inputs)
    onnx.save(mixed, output)


if __name__ == "__main__":
    convert(*sys.argv[1:])
