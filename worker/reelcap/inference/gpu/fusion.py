"""Joins each convolution with its bias, shortcut and ReLU into one call of cuDNN.

Apart, those steps read and write every feature map several times, and memory bounds the ConvNet.
"""

import operator
from typing import Any

import torch
from torch import fx, nn

_LEAST_CHANNELS = 8  # The fused kernels are slow on a picture's three channels.


def fuse_convolutions(network: nn.Module) -> None:
    """Rewrites the network's sequential parts, which then run only on a GPU."""
    for name, part in list(network.named_children()):
        if isinstance(part, nn.Sequential):
            network.set_submodule(name, _fused(fx.symbolic_trace(part)))


def _fused(traced: fx.GraphModule) -> fx.GraphModule:
    graph = traced.graph
    for node in list(graph.nodes):
        if _calls(traced, node, nn.Identity):  # It stands where a batch norm was folded.
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for relu in [node for node in graph.nodes if _calls(traced, node, nn.ReLU)]:
        before = relu.args[0]
        convolution, *shortcut = before.args if before.target is operator.add else [before]
        if not _calls(traced, convolution, nn.Conv2d):
            continue
        layer = traced.get_submodule(convolution.target)
        if isinstance(layer, nn.Conv2d) and layer.in_channels >= _LEAST_CHANNELS:
            with graph.inserting_before(relu):
                relu.replace_all_uses_with(_fused_call(graph, convolution, layer, shortcut))
    graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _fused_call(
    graph: fx.Graph, convolution: fx.Node, layer: nn.Conv2d, shortcut: list[fx.Node]
) -> fx.Node:
    weight, bias = (graph.get_attr(f"{convolution.target}.{name}") for name in ("weight", "bias"))
    operands = (convolution.args[0], weight)
    options = (bias, layer.stride, layer.padding, layer.dilation, layer.groups)
    if shortcut:  # It is added with the weight 1.
        return graph.call_function(
            torch.cudnn_convolution_add_relu, (*operands, *shortcut, 1, *options)
        )
    return graph.call_function(torch.cudnn_convolution_relu, (*operands, *options))


def _calls(traced: fx.GraphModule, node: Any, kind: type[nn.Module]) -> bool:
    return node.op == "call_module" and isinstance(traced.get_submodule(node.target), kind)
