"""`torch.compile(module, backend="kix")`. What kix cannot compile runs in eager."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from kix.importer import UnsupportedError
from kix.launcher import refuse_gradient
from kix.module import MAX_VARIANTS, CompiledModule, Options, trace

# An op with the nodes that pick out its results. A cut never falls inside one.
Step = list[fx.Node]

_reported: set[str] = set()


def _report_eager(step: Step, reason: str) -> None:
    name = str(step[0].target)
    if name not in _reported:
        _reported.add(name)
        warnings.warn(f"kix runs {name} in eager: {reason}", stacklevel=1)


def _steps_of(graph: fx.Graph) -> list[Step]:
    steps: dict[fx.Node, Step] = {}
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if node.target is operator.getitem and node.args[0] in steps:
            steps[node.args[0]].append(node)
        else:
            steps[node] = [node]
    return list(steps.values())


def _tensors_of(nodes: Sequence[fx.Node]) -> list[Tensor]:
    values = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return [value for value in values if isinstance(value, Tensor)]


class _Piece:
    """Consecutive steps, as a module from the values they read to those that others read."""

    def __init__(self, steps: list[Step]) -> None:
        self.nodes = [node for step in steps for node in step]
        inside = set(self.nodes)
        read = (source for node in self.nodes for source in node.all_input_nodes)
        self.inputs = [source for source in dict.fromkeys(read) if source not in inside]
        self.outputs = [node for node in self.nodes if not inside.issuperset(node.users)]

        graph = fx.Graph()
        copies = {source: graph.placeholder(source.name) for source in self.inputs}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self.outputs))
        self.module = fx.GraphModule({}, graph)

    def why_unsupported(self) -> str | None:
        values = [node.meta.get("val") for node in self.inputs + self.outputs]
        if not all(isinstance(value, Tensor) for value in values):
            return "it passes on a value that is not a tensor"
        tensors = _tensors_of(self.inputs + self.nodes)
        if not all(isinstance(size, int) for tensor in tensors for size in tensor.shape):
            return "a shape depends on the data"
        if len({tensor.device for tensor in tensors if tensor.dim()}) > 1:
            return "it moves data between devices"
        if any(node.target is torch.ops.aten.as_strided.default for node in self.nodes):
            return "it depends on how its input is laid out"
        try:
            trace(self.module, tuple(_tensors_of(self.inputs)), {})
        except UnsupportedError as error:
            return str(error)
        return None

    def is_worth_compiling(self) -> bool:
        """Views cost eager nothing, and a piece without inputs has no device."""
        views = all(getattr(node.target, "is_view", False) for node in self.nodes)
        return bool(self.inputs and self.outputs) and not views


def _find_unsupported(steps: list[Step]) -> set[fx.Node]:
    """By halving, so that a graph with few such steps is traced few times."""
    reason = _Piece(steps).why_unsupported() if steps else None
    if reason is None:
        return set()
    if len(steps) == 1:
        _report_eager(steps[0], reason)
        return {steps[0][0]}
    middle = len(steps) // 2
    return _find_unsupported(steps[:middle]) | _find_unsupported(steps[middle:])


def _compile_piece(piece: _Piece, options: Options) -> Callable[..., list[Tensor]]:
    compiled = CompiledModule(piece.module, options)
    # What runs next was traced with eager's strides.
    layouts = [
        value.stride()
        if not value.is_contiguous() and is_non_overlapping_and_dense_or_false(value)
        else None
        for value in _tensors_of(piece.outputs)
    ]

    def run_kix(*inputs: Tensor) -> list[Tensor]:
        return [
            output.new_empty_strided(output.shape, strides).copy_(output) if strides else output
            for output, strides in zip(compiled(*inputs), layouts, strict=True)
        ]

    return run_kix


def _partition(static: fx.GraphModule, options: Options) -> fx.GraphModule:
    steps = _steps_of(static.graph)
    unsupported = _find_unsupported(steps)
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def keep(nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)

    def add_run(run: list[Step]) -> None:
        piece = _Piece(run)
        if not piece.is_worth_compiling():
            return keep(piece.nodes)
        inputs = tuple(copies[source] for source in piece.inputs)
        call = graph.call_function(_compile_piece(piece, options), inputs)
        for index, node in enumerate(piece.outputs):
            copies[node] = graph.call_function(operator.getitem, (call, index))
        return None

    keep([node for node in static.graph.nodes if node.op in ("placeholder", "get_attr")])
    run: list[Step] = []
    for step in steps:
        if step[0] in unsupported:
            add_run(run)
            keep(step)
            run = []
        else:
            run.append(step)
    add_run(run)
    keep(static.graph.find_nodes(op="output"))
    return fx.GraphModule(static, graph)


def _specialising(graph: fx.GraphModule, options: Options) -> Callable[..., Any]:
    """Dynamo's graph may have symbolic sizes, and kix compiles for fixed ones."""

    @functools.lru_cache(MAX_VARIANTS)
    def slot(signature: tuple[object, ...]) -> list[fx.GraphModule]:
        return []

    def run(*args: Any) -> Any:
        found = slot(tuple((x.shape, x.stride()) if isinstance(x, Tensor) else x for x in args))
        if not found:
            with torch.inference_mode(False), torch.no_grad():
                static = make_fx(graph, tracing_mode="fake", _allow_non_fake_inputs=True)(*args)
                found.append(_partition(static, options))
        return found[0](*args)

    return run


def backend(
    graph: fx.GraphModule,
    example_inputs: list[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` takes kix.compile's `precision`, `device` and `store`. `mode` is Inductor's."""
    chosen = Options.of(**(options or {}))

    def compile_forward(functional: fx.GraphModule, _: object) -> Any:
        return make_boxed_func(_specialising(functional, chosen))

    # Without gradients AOTAutograd traces only the forward, and leaves no mutation inside it.
    with torch.no_grad():
        forward = aot_autograd(fw_compiler=compile_forward)(graph, example_inputs)

    def run(*args: Any) -> list[Any]:
        with torch.no_grad():
            results = list(forward(*args))
        given = [arg for arg in args if isinstance(arg, Tensor)]
        places = [place for place, result in enumerate(results) if isinstance(result, Tensor)]
        guarded = refuse_gradient([results[place] for place in places], given)
        for place, result in zip(places, guarded, strict=True):
            results[place] = result
        return results

    return run
