"""One converter per operator, a file per family. Importing a family registers it."""

from convtool.converters.paddle.operators import (  # noqa: F401
    activations,
    arithmetic,
    control_flow,
    convolution,
    creation,
    detection,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    suppression,
)
