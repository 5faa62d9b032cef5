"""The GELU and PReLU plugins apart from TensorRT: their fields, their kernel and its launch."""
