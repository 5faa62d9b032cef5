"""ONNX Runtime's own operators, which its optimizer and quantizer write into models.

They are spelled out without asking the runtime, so that fusion and precision see their parts.
"""

from convtool.passes.lower.contrib import attention, layers, quantized

RULES = [*attention.RULES, *layers.RULES, *quantized.RULES]
