"""Sets of ONNX operators, by how their output depends on their input."""

import onnx

from lookback.models.onnx.graph import get_attributes

SHAPE_READERS = {"Shape", "Size"}
RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
TREE_ENSEMBLES = {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
PREDICTORS = {"LinearClassifier", "LinearRegressor", *TREE_ENSEMBLES}  # the last output has the scores
LINK_FUNCTIONS = {"Sigmoid", "Softmax", "Exp"}

# The shape of the output depends on the values of the input, so one run does not describe the others.
DYNAMIC_SHAPES = {"Compress", "NonZero", "Unique", "If", "Loop", "Scan"}

# An output element depends only on the input elements that broadcast to its index.
ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sum", "Mean", "Min", "Max", "Neg", "Abs", "Sign", "Reciprocal"),
    *("Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Tanh", "Floor", "Ceil", "Round", "Clip", "Where", "Cast", "CastLike"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not", "IsNaN", "IsInf"),
    *("Relu", "LeakyRelu", "Elu", "Gelu", "Sigmoid", "Softplus", "BatchNormalization"),
    *("Imputer", "Scaler", "Binarizer", "LabelEncoder", "CategoryMapper"),
}

# The output has no threshold, so a function that is made of these is determined by its values on an interval.
_SMOOTH = {
    *RESHAPES,
    *LINK_FUNCTIONS,
    *("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Neg", "Reciprocal", "Log", "LogSoftmax", "MatMul", "Gemm", "Scaler"),
    *("Concat", "Transpose", "ReduceSum", "ReduceMean", "ReduceLogSumExp", "Normalizer", "LpNormalization"),
}
_SELECTORS = {"Gather", "ArrayFeatureExtractor", "Slice"}


def has_post_transform(node: onnx.NodeProto) -> bool:
    return get_attributes(node, "post_transform").get("post_transform", 0) not in (0, b"NONE")


def is_smooth(node: onnx.NodeProto, variable_tensors: set[str]) -> bool:
    """Return whether `node` is a smooth function of those of its inputs that are in `variable_tensors`."""
    if node.op_type == "Cast":
        return get_attributes(node)["to"] in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    return node.op_type in _SMOOTH or (node.op_type in _SELECTORS and variable_tensors.isdisjoint(node.input[1:]))
