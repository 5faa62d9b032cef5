"""The arithmetic operators of ai.onnx.ml, as scikit-learn pipelines export them."""

from collections.abc import Sequence

import numpy as np

from convtool.graph.ir import FLOAT32, Tensor
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import rank
from convtool.passes.rule import Replacement, Site, require

Numbers = Sequence[float]
_TRANSFORMS = {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}


def _rows(g: Site, x: Tensor) -> Tensor:
    return g.Unsqueeze(x, [0]) if rank(x) == 1 else x


def _scores(g: Site, x: Tensor, coefficients: Numbers, intercepts: Numbers, count: int) -> Tensor:
    weights = np.array(coefficients, np.float32).reshape(count, -1).T
    return g.Add(g.MatMul(_rows(g, g.cast(x, FLOAT32)), weights), intercepts)


def _transformed(g: Site, scores: Tensor, transform: str) -> Tensor:
    require(transform in _TRANSFORMS, f"its post_transform {transform} is not covered")
    return g.op(_TRANSFORMS[transform], scores)


@lowering("ai.onnx.ml.Scaler", always=True)
def scale_features(
    g: Site, x: Tensor, *, offset: Numbers = (0,), scale: Numbers = (1,)
) -> Replacement:
    """Scaler -> (x - offset) * scale"""
    return g.Mul(g.Sub(g.cast(x, FLOAT32), offset), scale)


@lowering("ai.onnx.ml.LinearRegressor", always=True)
def regress_linearly(
    g: Site,
    x: Tensor,
    *,
    coefficients: Numbers,
    intercepts: Numbers = (0,),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Replacement:
    """LinearRegressor -> MatMul and Add"""
    require(targets > 1 or post_transform == "NONE", "runtimes disagree on its post_transform")
    return _transformed(g, _scores(g, x, coefficients, intercepts, targets), post_transform)


@lowering("ai.onnx.ml.LinearClassifier", always=True)
def classify_linearly(
    g: Site,
    x: Tensor,
    *,
    coefficients: Numbers,
    intercepts: Numbers,
    classlabels_ints: Sequence[int],
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Replacement:
    """LinearClassifier -> MatMul, Add and ArgMax"""
    require(len(intercepts) == len(classlabels_ints), "it needs one score for each class")
    scores = _scores(g, x, coefficients, intercepts, len(intercepts))
    labels = g.Gather(list(classlabels_ints), g.ArgMax(scores, axis=1, keepdims=0))
    return [labels, _transformed(g, scores, post_transform)]


@lowering("ai.onnx.ml.Normalizer", always=True)
def normalize_rows(g: Site, x: Tensor, *, norm: str = "MAX") -> Replacement:
    """Normalizer -> x / its row's norm"""
    x = g.cast(x, FLOAT32)
    length = g.op({"L1": "ReduceL1", "L2": "ReduceL2"}.get(norm, "ReduceMax"), x, [-1])
    return g.Div(x, g.Where(g.Equal(length, 0), 1, length))


@lowering("ai.onnx.ml.Binarizer", always=True)
def binarize(g: Site, x: Tensor, *, threshold: float = 0) -> Replacement:
    """Binarizer -> x > threshold"""
    return g.cast(g.Greater(g.cast(x, FLOAT32), threshold), x.dtype)


@lowering("ai.onnx.ml.Imputer", always=True)
def impute(
    g: Site,
    x: Tensor,
    *,
    imputed_value_floats: Numbers = (),
    imputed_value_int64s: Numbers = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Replacement:
    """Imputer -> Where"""
    marker = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = g.IsNaN(x) if np.isnan(marker) else g.Equal(x, marker)
    return g.Where(is_missing, imputed_value_floats or imputed_value_int64s, x)


@lowering("ai.onnx.ml.ArrayFeatureExtractor", always=True)
def extract_features(g: Site, x: Tensor, indices: Tensor) -> Replacement:
    """ArrayFeatureExtractor -> Gather"""
    return g.Gather(_rows(g, x), g.Reshape(indices, [-1]), axis=-1)


RULES = [
    scale_features,
    regress_linearly,
    classify_linearly,
    normalize_rows,
    binarize,
    impute,
    extract_features,
]
