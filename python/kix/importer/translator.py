"""Walks ATen operators in order and appends their translations to a problem.

A problem's values never change, while PyTorch's tensors do and share memory through views. So each
tensor is a Slot, which knows how it derives from the current value of the memory that it views.
"""

import operator
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kix.importer import composites, compute_ops, elementwise_ops  # noqa: F401 (they register)
from kix.importer.data_ops import replace_view
from kix.importer.expressions import Extent
from kix.importer.problem import Problem, UnsupportedError, Value
from kix.importer.registry import COMPOSITES, HANDLERS, Call

_LIBRARY_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
# The primitives in PyTorch's decompositions that mean what their namesakes in ATen do.
_PRIMS = {"convert_element_type", "iota", "where", "eq", "ne", "lt", "le", "gt", "ge"}
_PRIMS |= {
    "abs",
    "add",
    "sub",
    "mul",
    "neg",
    "exp",
    "log",
    "sqrt",
    "round",
    "signbit",
    "fmax",
    "fmin",
}
_IN_PLACE_NAMES = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__"}
_IN_PLACE_NAMES |= {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}

_core_decompositions = cache(core_aten_decompositions)


def is_users_file(path: str) -> bool:
    return not path.startswith((*_LIBRARY_FOLDERS, "<eval_with_key>"))


def users_line(stack_trace: str) -> str:
    """ " at FILE:LINE: code" for the innermost frame of the user's, or nothing."""
    frames = re.findall(r'File "(.*)", line (\d+).*(?:\n(?! *File ") +(.*))?', stack_trace)
    for path, line, code in reversed(frames):
        if is_users_file(path) and (path, line) != ("<string>", "1"):  # PyTorch generates that.
            return f" at {path}:{line}" + (f": {code}" if code else "")
    return ""


@dataclass(eq=False)
class Memory:
    value: Value


class Slot:
    """A tensor of PyTorch's. Its value was computed when its memory held `base`."""

    def __init__(self, value: Value, example: torch.Tensor, viewed: "Slot | None" = None) -> None:
        self.value = value.typed(example.shape, example.dtype)
        self.example = example
        self.memory: Memory = viewed.memory if viewed else Memory(value)
        self.base: Value = self.memory.value


class Translator:
    def __init__(self, problem: Problem, add_seed: Callable[[], Value]) -> None:
        self.problem = problem
        self._add_seed = add_seed
        self._seed: Value | None = None
        self._streams = 0
        self._decomposing: list[Any] = []

    def read(self, slot: Slot) -> Value:
        def replay(view: Value) -> Value:
            if view is slot.base:
                return slot.memory.value
            source, *others = view.op.operands
            again = self.problem.add(view.op.kind, replay(source), *others, **view.op.attributes)
            again.type = view.type
            return again

        if slot.base is not slot.memory.value:
            slot.value = replay(slot.value)
            slot.base = slot.memory.value
        return slot.value

    def write(self, slot: Slot, value: Value) -> None:
        view = self.read(slot)
        value.typed(view.shape, view.dtype)
        slot.memory.value = replace_view(self.problem, slot.base, view, value)

    def run_graph(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        """Gives the graph's outputs, with a Slot for each tensor."""
        known = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        unused = _unused_views(module.graph)
        for node in module.graph.nodes:
            if node.op == "placeholder" or node in unused:
                continue
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args[0]
            try:
                is_attribute = node.op == "get_attr"
                known[node] = (
                    getattr(module, node.target) if is_attribute else self._run(node, args, kwargs)
                )
            except UnsupportedError as error:
                if getattr(error, "is_placed", False):
                    raise
                placed = UnsupportedError(f"{error}{users_line(node.meta.get('stack_trace', ''))}")
                placed.is_placed = True  # type: ignore[attr-defined]
                raise placed from None
        raise AssertionError("a graph ends with its output")

    def _run(self, node: torch.fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target, result = node.target, node.meta.get("val")
        if target is operator.getitem:
            item = args[0][args[1]]
            return item() if callable(item) else item
        if getattr(target, "__name__", "") in ("wrap_with_autocast", "wrap_with_set_grad_enabled"):
            first = next(i for i, a in enumerate(args) if isinstance(a, torch.fx.GraphModule))
            return self.run_graph(args[first], args[first + 1 :])
        if _tensors_in(result):
            self.problem.label = re.sub(r"_+\d*$", "", node.name)
            return self.apply(target, args, kwargs, result)
        if isinstance(result, torch.SymInt | torch.SymFloat) and not result.node.has_hint():
            raise UnsupportedError(f"{target} makes a Python number depend on data")
        if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
            raise UnsupportedError(f"{target} is not supported")
        return result  # A size, or the nothing that an assertion gives.

    def apply(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
        """Translates one operator, whose results for fake tensors were `result`."""
        if not isinstance(op, torch._ops.OpOverload):
            raise UnsupportedError(f"{op} is not supported")
        if any(_has_unknown_extent(tensor) for tensor in _tensors_in(result)):
            raise UnsupportedError(f"{op} gives a shape that depends on data")
        slots = _bind(op, args, kwargs)
        name = op._schema.name.partition("::")[2]
        in_place = name in _IN_PLACE_NAMES or (name.endswith("_") and not name.endswith("__"))
        name = _IN_PLACE_NAMES.get(name, name[:-1]) if in_place else name
        is_ours = op.namespace in ("aten", "kix") or (op.namespace == "prims" and name in _PRIMS)
        values = NotImplemented
        if is_ours and name in HANDLERS:
            call = Call(name, tree_map_only(Slot, self.read, slots), result, self._draw)
            call.example = getattr(args[0], "example", None) if args else None
            try:
                values = HANDLERS[name](self.problem, call)
            except UnsupportedError as error:
                raise UnsupportedError(f"{op}: {error}") from None
        if values is NotImplemented:
            if is_ours and name in COMPOSITES and not any(a.is_out for a in op._schema.arguments):
                return self._compose(op, name, list(slots.values()), in_place)
            return self._decompose(op, args, kwargs)

        for key, value in call.changed.items():
            self.write(slots[key], value)
        first = next(iter(slots.values()), None)
        written = first if in_place and torch.Tag.inplace_view not in op.tags else slots.get("out")
        if written is not None:
            if name.startswith("logical_") or name in ("eq", "ne", "lt", "le", "gt", "ge"):
                values = self.problem.convert(values.typed(result.shape, torch.bool), result.dtype)
            self.write(written, values)
            return written
        if isinstance(result, torch.Tensor):
            return self._slot(values, result, first)
        padded = [*values, *[None] * (len(result) - len(values))]
        return [self._deferred(op, *pair, first) for pair in zip(padded, result, strict=True)]

    def _slot(self, value: Value, example: torch.Tensor, source: Any) -> Slot:
        is_view = isinstance(source, Slot) and torch._C._is_alias_of(example, source.example)
        return Slot(value, example, source if is_view else None)

    def _deferred(self, op: Any, value: Any, example: torch.Tensor, source: Any) -> Any:
        """One of several results, as a function that gives its Slot."""
        base = source.memory.value if isinstance(source, Slot) else None

        def force() -> Slot:
            if value is None:
                raise UnsupportedError(f"only the main result of {op} is supported")
            slot = self._slot(value() if callable(value) else value, example, source)
            if base and slot.memory is source.memory:
                slot.base = base
            return slot

        return force

    def _compose(self, op: Any, name: str, args: Sequence[Any], in_place: bool) -> Any:
        def compute(first: Any, *others: Any) -> Any:
            try:
                result = COMPOSITES[name](name, first, *others)
            except UnsupportedError as error:
                raise UnsupportedError(f"{op}: {error}") from None
            return first.copy_(result) if in_place else result

        return self._record(op, compute, args, {})

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op._can_decompose():
            function = op.decompose
        else:
            function = _core_decompositions().get(op) or decomposition_table.get(op)
        if function is None or op in self._decomposing:
            outermost = self._decomposing[:1]
            needed = f", which {outermost[0]} needs," if outermost and outermost != [op] else ""
            raise UnsupportedError(f"{op}{needed} is not supported")
        return self._record(op, function, args, kwargs)

    def _record(self, op: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Translates the operators that `function` calls in place of `op`."""
        recorder = _Recorder(self)
        args = [list(x) if isinstance(x, list) else x for x in args]  # A graph's are immutable.
        args, kwargs = tree_map_only(Slot, recorder.example_of, (tuple(args), dict(kwargs)))
        fake_mode = torch._guards.detect_fake_mode(_tensors_in((args, kwargs)))

        def run(step: Callable[[], Any]) -> Any:
            self._decomposing.append(op)
            try:
                with fake_mode or torch._subclasses.FakeTensorMode(), recorder:
                    return step()
            except RuntimeError as error:
                reason = str(error).partition("\n")[0]
                raise UnsupportedError(f"{op} is not supported ({reason})") from None
            finally:
                self._decomposing.pop()

        def force(result: Any) -> Slot:
            if result is None:
                raise UnsupportedError(f"only the main result of {op} is supported")
            return recorder.slot_of(run(result) if callable(result) else result)

        results = run(lambda: function(*args, **kwargs))
        if results is NotImplemented:
            raise UnsupportedError(f"{op} is not supported with these arguments")
        if isinstance(results, torch.Tensor):
            return force(results)
        missing = [None] * (len(op._schema.returns) - len(results))
        return [partial(force, result) for result in (*results, *missing)]

    def _draw(self, distribution: str, shape: Sequence[Extent]) -> Value:
        self._seed = self._seed or self._add_seed()
        self._streams += 1
        kind = f"random {distribution}"
        numbers = self.problem.add(kind, self._seed, shape=shape, stream=self._streams - 1)
        return numbers.typed(shape, torch.float32)

    def literal(self, tensor: torch.Tensor) -> Value:
        with torch.utils._python_dispatch._disable_current_modes():
            numbers = tensor.flatten().tolist()
        values = [int(x) if isinstance(x, bool) else x for x in numbers]
        return self.problem.add("literal", shape=tensor.shape, values=values, dtype=tensor.dtype)


class _Recorder(TorchDispatchMode):
    """Translates the operators that a decomposition calls."""

    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self._translator = translator
        self._slots: dict[int, tuple[torch.Tensor, Any]] = {}  # Holding a tensor keeps its id.

    def example_of(self, slot: Slot) -> torch.Tensor:
        self._slots[id(slot.example)] = (slot.example, slot)
        return slot.example

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) in self._slots:
            slot = self._slots[id(tensor)][1]
        elif (constant := getattr(tensor, "constant", tensor)) is not None:
            slot = Slot(self._translator.literal(constant), tensor)
        else:
            raise UnsupportedError("a decomposition made a tensor that cannot be traced")
        slot = slot() if callable(slot) else slot
        self._slots[id(tensor)] = (tensor, slot)
        return slot

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if _tensors_in(result):
            args, kwargs = tree_map_only(torch.Tensor, self.slot_of, (args, kwargs or {}))
            slots = self._translator.apply(op, args, kwargs, result)
            is_single = isinstance(result, torch.Tensor)
            for pair in [(result, slots)] if is_single else zip(result, slots, strict=True):
                self._slots[id(pair[0])] = pair
        return result


def _unused_views(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """They cost eager nothing, and may be of a result that kix does not compute."""
    unused: set[torch.fx.Node] = set()
    for node in reversed(graph.nodes):
        is_view = node.target is operator.getitem or getattr(node.target, "is_view", False)
        if is_view and unused.issuperset(node.users):
            unused.add(node)
    return unused


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _has_unknown_extent(tensor: torch.Tensor) -> bool:
    return any(isinstance(n, torch.SymInt) and not n.node.has_hint() for n in tensor.shape)


def _bind(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = {}
    for position, parameter in enumerate(op._schema.arguments):
        given = args[position] if position < len(args) else parameter.default_value
        given = kwargs.get(parameter.name, given)
        bound[parameter.name] = list(given) if isinstance(given, list | tuple) else given
    return bound
