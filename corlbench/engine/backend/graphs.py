"""Recording tensor code as a flat graph, and rewriting the graph to run or compile faster."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Interpreter, Node

from corlbench.engine.backend import torch_private

aten = torch.ops.aten
_EXACT_IN_FLOAT32 = 2**24

# Operations that take a Python number, each with its form for a tensor in that place.
_WITH_TENSOR = {
    aten.add.Tensor: aten.add.Tensor,
    aten.sub.Tensor: aten.sub.Tensor,
    aten.mul.Tensor: aten.mul.Tensor,
    aten.mul.Scalar: aten.mul.Tensor,
    aten.div.Tensor: aten.div.Tensor,
    aten.div.Scalar: aten.div.Tensor,
    aten.rsub.Scalar: aten.rsub.Tensor,
    aten.clamp.default: aten.clamp.Tensor,
    aten.ge.Scalar: aten.ge.Tensor,
    aten.gt.Scalar: aten.gt.Tensor,
    aten.le.Scalar: aten.le.Tensor,
    aten.lt.Scalar: aten.lt.Tensor,
    aten.scalar_tensor.default: aten.clone.default,
    torch_private.CONVERT: aten.clone.default,
}


def trace(function: Callable[..., Any], tensors: Sequence[Tensor]) -> GraphModule:
    """Record `function` without running it. The graph has no vmap, autograd or plugin code left in it."""
    graph = torch_private.record(function, tensors)
    _drop_repeats(graph.graph)
    return _tidied(graph)


def _drop_repeats(graph: Graph) -> None:
    """Compute once what the code computes twice, such as the bf16 copy of weights that two passes use."""
    if _writes_to_own_results(graph):  # equal values may not stay equal
        return
    first: dict[str, Node] = {}
    for node in graph.nodes:
        if torch_private.writes_in_place(node):
            break
        if node.op != "call_function" or node.is_impure():
            continue
        operation = repr((node.target, node.args, node.kwargs))
        earlier = node.all_input_nodes[0] if _changes_nothing(node) else first.setdefault(operation, node)
        if earlier is not node:
            node.replace_all_uses_with(earlier)


def _writes_to_own_results(graph: Graph) -> bool:
    return any(node.args[0].op != "placeholder" for node in graph.nodes if torch_private.writes_in_place(node))


def _changes_nothing(node: Node) -> bool:
    """vmap leaves many views that are the very tensor that they view."""
    if not (torch_private.is_view(node) and isinstance(node.args[0], Node)):
        return False
    before, after = node.args[0].meta.get("val"), node.meta.get("val")
    if not (isinstance(before, Tensor) and isinstance(after, Tensor)):
        return False
    layouts = [(t.shape, t.stride(), t.storage_offset(), t.dtype) for t in (before, after)]
    return layouts[0] == layouts[1]


def _tidied(graph: GraphModule) -> GraphModule:
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def unbatch_single_products(graph: GraphModule) -> GraphModule:
    """Multiply a batch of one as plain matrices. As a batch, oneDNN is handed a copy of any transposed operand."""
    for node in graph.graph.find_nodes(op="call_function", target=aten.bmm.default):
        if len(node.meta["val"]) == 1:
            with graph.graph.inserting_before(node):
                operands = tuple(graph.graph.call_function(aten.squeeze.dim, (operand, 0)) for operand in node.args)
                product = graph.graph.call_function(aten.mm.default, operands)
                batched = graph.graph.call_function(aten.unsqueeze.default, (product, 0))
            batched.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(batched)
    return _tidied(graph)


def count_in_floats(graph: GraphModule) -> GraphModule:
    """Where a float is divided by a count, as in the gradient of a minimum, count in floats.

    The compiler would convert the integers in its innermost loop, and before AVX-512 no instruction does that.
    """
    for quotient in graph.graph.find_nodes(op="call_function", target=aten.div.Tensor):
        count, dtype = quotient.args[1], quotient.meta["val"].dtype
        if not (isinstance(count, Node) and count.target is aten.sum.dim_IntList and dtype == torch.float32):
            continue
        flags = count.all_input_nodes[0].meta["val"]
        if flags.dtype == torch.bool and flags.numel() <= _EXACT_IN_FLOAT32:
            with graph.graph.inserting_before(quotient):
                quotient.update_arg(1, graph.graph.call_function(count.target, count.args, {"dtype": dtype}))
    return _tidied(graph)


def upload_constants(graph: GraphModule) -> GraphModule:
    """Make once what the code makes on the CPU and moves to the device. A CUDA graph cannot hold such a copy."""
    if _writes_to_own_results(graph.graph):
        return graph
    constant: set[Node] = set()
    for node in graph.graph.nodes:
        if node.op != "placeholder" and not node.is_impure() and constant.issuperset(node.all_input_nodes):
            constant.add(node)

    def value(node: Node) -> Any:
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), value)
        return getattr(Interpreter(graph), node.op)(node.target, arguments, keywords)

    for node in graph.graph.find_nodes(op="call_function", target=torch_private.CONVERT):
        from_cpu = all(source.meta["val"].is_cpu for source in node.all_input_nodes)  # a number has no node
        if node in constant and from_cpu and not node.meta["val"].is_cpu:
            graph.register_buffer(name := f"uploaded_{node.name}", value(node))
            with graph.graph.inserting_before(node):
                node.replace_all_uses_with(graph.graph.get_attr(name), propagate_meta=True)
    return _tidied(graph)


def lift_numbers(graph: GraphModule, device: torch.device) -> list[Tensor]:
    """Make the graph's floats further inputs, and return those. A swept learning rate then needs no new compiling."""
    numbers: dict[torch.dtype, list[float]] = {torch.float32: [], torch.float64: []}
    last = graph.graph.find_nodes(op="placeholder")[-1]
    inputs = {}
    for number, dtype in enumerate(numbers):
        with graph.graph.inserting_after(last):
            inputs[dtype] = last = graph.graph.placeholder(f"numbers{number}")
    for node in list(graph.graph.nodes):
        if node.target not in _WITH_TENSOR or not any(isinstance(argument, float) for argument in node.args):
            continue
        operand = next((argument for argument in node.args if isinstance(argument, Node)), node)
        dtype = operand.meta["val"].dtype
        if dtype not in numbers:
            continue
        arguments = []
        for argument in node.args:
            if isinstance(argument, int | float):
                with graph.graph.inserting_before(node):
                    arguments.append(
                        graph.graph.call_function(aten.select.int, (inputs[dtype], 0, len(numbers[dtype])))
                    )
                numbers[dtype].append(argument)
            else:
                arguments.append(argument)
        node.kwargs = {} if operand is node else node.kwargs
        node.target, node.args = _WITH_TENSOR[node.target], tuple(arguments)
    tensors = [torch.tensor([*values, 0], dtype=dtype, device=device) for dtype, values in numbers.items()]
    for placeholder, tensor in zip(inputs.values(), tensors, strict=True):  # the compiler reads its inputs from here
        placeholder.meta["val"] = torch_private.stand_in(tensor, beside=graph.graph.find_nodes(op="placeholder")[0])
    _tidied(graph)
    return tensors


def bind(graph: GraphModule, tensors: Sequence[Tensor]) -> Callable[..., Any]:
    """The graph as a function of its remaining inputs."""
    rest, views = take_views(graph, tensors)
    return functools.partial(rest.forward, *views)


def take_views(graph: GraphModule, tensors: Sequence[Tensor]) -> tuple[GraphModule, list[Tensor]]:
    """Take the views of the first inputs once, not at each call. Return the graph that starts from them, and them."""
    known: dict[Node, Any] = dict(zip(graph.graph.find_nodes(op="placeholder"), tensors, strict=False))
    for node in graph.graph.nodes:
        is_view = torch_private.is_view(node) or node.target is operator.getitem
        if node.op == "get_attr":
            known[node] = Interpreter(graph).fetch_attr(node.target)
        elif is_view and all(source in known for source in node.all_input_nodes):
            known[node] = node.target(*torch.fx.map_arg(node.args, known.__getitem__), **node.kwargs)
    rest, copies = Graph(), {}
    needed = [node for node in known if any(user not in known for user in node.users)]
    for node in needed:
        copies[node] = rest.placeholder(node.name)
    for node in graph.graph.nodes:
        if node not in known:
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return GraphModule(torch.nn.Module(), rest), [known[node] for node in needed]
