"""What ONNX's operator schemas say, looked up once."""

from functools import cache
from typing import Any

import numpy as np
import onnx

from convtool.graph.ir import OPSET, Node

NEWEST = onnx.defs.onnx_opset_version()

RANDOM = frozenset(
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform"
    " RandomUniformLike".split()
)
# One output of the first input's type and shape, each element computed from its counterpart.
POINTWISE = frozenset(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu"
    " HardSigmoid HardSwish Identity LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu"
    " Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
    " convtool.Swish convtool.HardSwish".split()
)
ARITHMETIC = frozenset("Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu".split())
LOGIC = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor".split())
BROADCASTING = ARITHMETIC | LOGIC | {"Where"}
REDUCTIONS = frozenset(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin"
    " ReduceProd ReduceSum ReduceSumSquare".split()
)
RESHAPES = frozenset(["Reshape", "Flatten", "Squeeze", "Unsqueeze"])


@cache
def schema_of(op: str, domain: str = "", opset: int = NEWEST) -> Any:
    """None for an operator that ONNX does not define at that opset."""
    return onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


@cache
def attributes_of(op: str, domain: str = "", opset: int = NEWEST) -> dict[str, Any]:
    schema = schema_of(op, domain, opset)
    return dict(schema.attributes) if schema else {}


@cache
def type_variables(op: str, domain: str = "", opset: int = NEWEST) -> tuple[list[str], list[str]]:
    """The type variable, such as `T`, of each formal input and output."""
    schema = schema_of(op, domain, opset)
    if schema is None:
        return ["T"], ["T"]
    return [p.type_str for p in schema.inputs] or ["T"], [p.type_str for p in schema.outputs]


def formal(variables: list[str], index: int) -> str:
    """The last formal parameter stands for all further ones."""
    return variables[min(index, len(variables) - 1)]


@cache
def allows(op: str, variable: str, dtype: np.dtype, opset: int = NEWEST) -> bool:
    constraints = schema_of(op, "", opset).type_constraints
    allowed = {c.type_param_str: c.allowed_type_strs for c in constraints}.get(variable, [variable])
    return f"tensor({onnx.TensorProto.DataType.Name(onnx_type(dtype)).lower()})" in allowed


@cache
def onnx_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def numpy_type(code: int) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def opset_needed(node: Node) -> int:
    """The oldest opset from OPSET on that can express the node. Runtimes know old opsets best."""
    if node.domain:
        return OPSET
    inputs, outputs = (tuple(t.dtype for t in side) for side in (node.inputs, node.outputs))
    return _opset_needed(node.op, tuple(node.attrs), inputs, outputs)


@cache
def _opset_needed(op: str, attrs: tuple[str, ...], *sides: tuple[Any, ...]) -> int:
    defined = [opset for opset in range(OPSET, NEWEST + 1) if schema_of(op, "", opset)]
    for opset in defined:
        schema = schema_of(op, "", opset)
        types_fit = all(
            dtype is None or allows(op, formal(variables, index), dtype, opset)
            for variables, dtypes in zip(type_variables(op, "", opset), sides, strict=True)
            for index, dtype in enumerate(dtypes)
        )
        if types_fit and len(sides[0]) <= schema.max_input and set(attrs) <= set(schema.attributes):
            return opset
    return defined[0] if defined else OPSET
