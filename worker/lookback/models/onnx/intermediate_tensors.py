"""Submodels that output intermediate tensors of a graph, such as the trees' input or the margin."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import helper

from lookback.models.onnx import operators
from lookback.models.onnx.tracing import get_margin_name


def build_submodel(
    proto: onnx.ModelProto, tensor_names: Sequence[str], nodes: Sequence[onnx.NodeProto] | None = None
) -> onnx.ModelProto:
    """Return a model with the inputs of `proto` that outputs `tensor_names`. `nodes` replaces the graph's nodes."""
    graph = proto.graph
    required_nodes, required_tensors = [], set(tensor_names)
    for node in reversed(nodes or graph.node):
        if required_tensors.intersection(node.output):
            required_nodes.append(node)
            if any(attribute.HasField("g") for attribute in node.attribute):
                # A subgraph can read any earlier tensor without declaring it as an input.
                required_tensors.update(name for graph_node in graph.node for name in graph_node.output)
            else:
                required_tensors.update(node.input)
    outputs = list(map(helper.make_empty_tensor_value_info, tensor_names))
    opsets = {"": 13} | {opset.domain: opset.version for opset in proto.opset_import}
    return helper.make_model(
        helper.make_graph(required_nodes[::-1], "submodel", graph.input, outputs, graph.initializer),
        ir_version=proto.ir_version,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        functions=proto.functions,
    )


def add_margin_nodes(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return `nodes`, plus a copy of each tree ensemble that has no `post_transform` and outputs its margin."""
    all_nodes = []
    for node in nodes:
        all_nodes.append(node)
        if node.op_type in operators.TREE_ENSEMBLES:
            outputs = [*(f"{name}.lookback_unused" for name in node.output[:-1]), get_margin_name(node)]
            margin_node = helper.make_node(node.op_type, node.input, outputs, domain=node.domain)
            margin_node.attribute.extend(item for item in node.attribute if item.name != "post_transform")
            all_nodes.append(margin_node)
    return all_nodes
