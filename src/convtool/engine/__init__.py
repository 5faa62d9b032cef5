"""The only package that imports TensorRT. Builds run in a child process, because it can abort."""
