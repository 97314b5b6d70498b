"""Symbolic evaluation of an ONNX graph, which proves what each element of each tensor can depend on.

An element is a constant plus a weighted sum of terms. A term is an element of a graph input, or of the output of a
nonlinear operator. Each output element of an operator that has no rule here depends on all of its inputs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from lookback.models.onnx import operators
from lookback.models.onnx.graph import get_attributes

Forms = NDArray[Any]  # a `LinearForm` for each element of a tensor


class Term(NamedTuple):
    tensor: str
    flat_index: int
    feature_bits: int  # one bit for each feature that the element can depend on


@dataclass(frozen=True)
class LinearForm:
    weights: Mapping[Term, float]
    feature_bits: int


_CONSTANT = LinearForm({}, 0)


def get_margin_name(node: onnx.NodeProto) -> str:
    """Return a name for the scores of `node` before its `post_transform`, which are not a tensor of the graph."""
    return f"{node.output[-1]}.lookback_margin"


def evaluate_graph(
    nodes: Iterable[onnx.NodeProto], values: Mapping[str, NDArray[Any]], input_bits: Mapping[str, NDArray[Any]]
) -> dict[str, Forms]:
    """Return the forms of each tensor that depends on a feature, and of each `get_margin_name`.

    `values` has every tensor of one run, for shapes and constants. `input_bits` has each input's `feature_bits`.
    """
    tracer = _Tracer(values)
    for name, bits in input_bits.items():
        tracer.forms[name] = _create_terms(name, bits, values[name].shape)
    for node in nodes:
        if node.op_type not in operators.SHAPE_READERS and any(name in tracer.forms for name in node.input):
            tracer.evaluate_node(node)
    return tracer.forms


class _Tracer:
    def __init__(self, values: Mapping[str, NDArray[Any]]) -> None:
        self._values = values
        self.forms: dict[str, Forms] = {}

    def evaluate_node(self, node: onnx.NodeProto) -> None:
        if node.op_type in operators.PREDICTORS:
            return self._evaluate_predictor(node)
        for index, name in enumerate(node.output):
            if name:
                forms, shape = self._move_elements(node, index), self._values[name].shape
                forms = self._apply_affine_operator(node) if forms is None else forms
                if forms is None or np.size(forms) != self._values[name].size:
                    forms = _create_terms(name, self._get_nonlinear_bits(node), shape)
                self.forms[name] = np.reshape(forms, shape)
        return None

    def _get_forms(self, name: str) -> Forms:
        return self.forms[name] if name in self.forms else np.full(self._values[name].shape, _CONSTANT)

    def _get_parameter(self, node: onnx.NodeProto, name: str, input_index: int, default: Any = None) -> Any:
        """Return a parameter that is an attribute in older opsets, and an input in newer ones."""
        if input_name := node.input[input_index] if input_index < len(node.input) else "":
            return self._values[input_name].tolist()
        return get_attributes(node).get(name, default)

    def _has_constant_parameters(self, node: onnx.NodeProto) -> bool:
        return not any(name in self.forms for name in node.input[1:])

    def _move_elements(self, node: onnx.NodeProto, output_index: int) -> Forms | None:
        """Return the output of an operator that only rearranges elements, or None for any other."""
        axis, forms = get_attributes(node).get("axis", 0), self._get_forms(node.input[0])
        output = self._values[node.output[output_index]]
        match node.op_type:
            case "Concat":
                return np.concatenate([self._get_forms(name) for name in node.input], axis)
            case _ if not self._has_constant_parameters(node):
                return None
            case op_type if op_type in operators.RESHAPES:
                return forms
            case "Cast" if self._values[node.input[0]].dtype.kind in "fiu" and output.dtype.kind == "f":
                return forms
            case "Gather" | "ArrayFeatureExtractor":
                return np.asarray(forms.take(self._values[node.input[1]], axis if node.op_type == "Gather" else -1))
            case "Transpose":
                return forms.transpose(get_attributes(node).get("perm"))
            case "Expand":
                return np.broadcast_to(forms, output.shape)
            case "Split":
                start = sum(self._values[name].shape[axis] for name in node.output[:output_index])
                return forms.take(start + np.arange(output.shape[axis]), axis)
            case "Slice":
                starts, ends = self._get_parameter(node, "starts", 1), self._get_parameter(node, "ends", 2)
                axes = self._get_parameter(node, "axes", 3, range(len(starts)))
                steps = self._get_parameter(node, "steps", 4, [1] * len(starts))
                for slice_axis, *bounds in zip(axes, starts, ends, steps, strict=True):
                    forms = forms.take(np.arange(forms.shape[slice_axis])[slice(*bounds)], slice_axis)
                return forms
        return None

    def _apply_affine_operator(self, node: onnx.NodeProto) -> Forms | None:
        """Return the output of an operator that is affine in the features, or None for any other."""
        if self._values[node.output[0]].dtype.kind != "f" and node.op_type in ("Div", "ReduceMean"):  # these truncate
            return None
        attributes, forms = get_attributes(node), self._get_forms(node.input[0])
        match node.op_type:
            case "Add" | "Sum" | "Sub":
                operands = np.stack(np.broadcast_arrays(*map(self._get_forms, node.input)), -1)
                signs = [1, -1] if node.op_type == "Sub" else [1] * len(node.input)
                return _apply_matrix(operands, np.array(signs)[:, None])
            case "Mul" if node.input[0] not in self.forms:
                return _scale_forms(self.forms[node.input[1]], self._values[node.input[0]])
            case _ if not self._has_constant_parameters(node):
                return None
            case "Mul":
                return _scale_forms(forms, self._values[node.input[1]])
            case "Div" if self._values[node.input[1]].all():
                return _scale_forms(forms, 1 / self._values[node.input[1]].astype(float))
            case "Neg" | "Scaler":
                return _scale_forms(forms, np.array(attributes.get("scale", -1)))
            case "MatMul" | "Gemm" if self._values[node.input[1]].ndim <= 2 and not attributes.get("transA"):
                matrix = self._values[node.input[1]].astype(float) * attributes.get("alpha", 1)
                matrix = matrix.T if attributes.get("transB") else matrix
                return _apply_matrix(forms, matrix.reshape(len(matrix), -1))
            case "ReduceSum" | "ReduceMean" if axes := self._get_parameter(node, "axes", 1):
                forms = np.moveaxis(forms, axes, range(-len(axes), 0))
                forms = forms.reshape(*forms.shape[: -len(axes)], -1)
                weight = 1 if node.op_type == "ReduceSum" else 1 / forms.shape[-1]
                return _apply_matrix(forms, np.full((forms.shape[-1], 1), weight))
        return None

    def _get_nonlinear_bits(self, node: onnx.NodeProto) -> Any:
        """Return the `feature_bits` of the output, in a shape that broadcasts to the output's."""
        bits = [_get_bits(self.forms[name]) for name in node.input if name in self.forms]
        if node.op_type in operators.ELEMENTWISE:
            return reduce(or_, bits)
        attributes = get_attributes(node)
        is_one_hot = node.op_type in ("OneHotEncoder", "OneHot") and attributes.get("axis", -1) == -1
        if is_one_hot and self._has_constant_parameters(node):
            return bits[0][..., None]
        if node.op_type == "Gather" and node.input[0] not in self.forms:  # a lookup table or an embedding
            rank = self._values[node.input[0]].ndim
            return bits[0].reshape(bits[0].shape + (1,) * (rank - 1 - attributes.get("axis", 0) % rank))
        return reduce(or_, (element for array in bits for element in array.flat), 0)

    def _evaluate_predictor(self, node: onnx.NodeProto) -> None:
        attributes, forms = get_attributes(node), np.atleast_2d(self.forms[node.input[0]])
        margin_name, shape = get_margin_name(node), self._values[node.output[-1]].shape
        if "coefficients" in attributes:
            matrix = np.reshape(attributes["coefficients"], (-1, forms.shape[-1])).T
            if matrix.shape[1] < shape[-1]:  # a binary classifier that stores only the positive class
                matrix = np.hstack([-matrix, matrix])
            margins = _apply_matrix(forms, matrix).reshape(shape)
        else:
            split_forms = forms[:, np.unique(attributes["nodes_featureids"])]
            margins = _create_terms(margin_name, reduce(or_, _get_bits(split_forms).flat), shape)
            if shape[-1] == 2 and len(set(attributes.get("class_ids", ()))) == 1:  # the first class mirrors the second
                margins = _apply_matrix(margins, np.array([[0, 0], [-1, 1]])).reshape(shape)
        self.forms[margin_name] = margins
        bits = reduce(or_, _get_bits(margins).flat)
        for name in node.output:
            self.forms[name] = _create_terms(name, bits, self._values[name].shape)
        if not operators.has_post_transform(node):
            self.forms[node.output[-1]] = margins


def _get_bits(forms: Forms) -> NDArray[Any]:
    return np.array([form.feature_bits for form in forms.flat], object).reshape(forms.shape)


def _create_terms(tensor: str, feature_bits: Any, shape: tuple[int, ...]) -> Forms:
    """Return forms in which each element of `tensor` is a term of its own."""
    forms = [
        LinearForm({Term(tensor, index, bits): 1.0}, bits) if bits else _CONSTANT
        for index, bits in enumerate(np.broadcast_to(np.asarray(feature_bits, object), shape).flat)
    ]
    return np.array(forms, object).reshape(shape)


def _sum_forms(forms: Iterable[LinearForm], factors: Iterable[float]) -> LinearForm:
    weights, feature_bits = defaultdict[Term, float](float), 0
    for form, factor in zip(forms, factors, strict=True):
        if factor:
            feature_bits |= form.feature_bits
            for term, weight in form.weights.items():
                weights[term] += weight * factor
    return LinearForm(weights, feature_bits)


def _scale_forms(forms: Forms, factors: NDArray[Any]) -> Forms:
    return np.array([_sum_forms([form], [float(factor)]) for form, factor in np.broadcast(forms, factors)], object)


def _apply_matrix(forms: Forms, matrix: NDArray[Any]) -> Forms:
    """Return `forms @ matrix`, flattened."""
    columns = matrix.T.tolist()
    return np.array([_sum_forms(row, column) for row in forms.reshape(-1, len(matrix)) for column in columns], object)
