"""Graph rewrites. They know neither the source format nor TensorRT's API."""
