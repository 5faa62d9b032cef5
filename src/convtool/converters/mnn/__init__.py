"""Reads an MNN model. Importing the operator families fills `OPERATORS`."""

from convtool.converters.mnn import convolution, elementwise, images, indexing, layers, shapes
from convtool.converters.mnn.reader import read_mnn
from convtool.converters.mnn.step import OPERATORS

__all__ = [
    "OPERATORS",
    "convolution",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "read_mnn",
    "shapes",
]
