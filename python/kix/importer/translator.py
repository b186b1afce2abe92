"""Walks ATen operators in order and appends their translations to a problem.

A problem's values never change, while PyTorch's tensors do and share memory through views. So each
tensor is a Slot, which knows how it derives from the current value of the memory that it views.
"""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kix.importer import composites, compute_ops, elementwise_ops, scalars  # noqa: F401 (they register)
from kix.importer.complex_ops import COMPLEX_RULES, Parts, real_tensors
from kix.importer.data_ops import replace_view
from kix.importer.expressions import Extent
from kix.importer.messages import first_line, users_line
from kix.importer.problem import Problem, UnsupportedError, Value, is_too_wide
from kix.importer.registry import COMPOSITES, HANDLERS, Call
from kix.importer.scalars import Scalar, depends_on_data
from kix.importer.slots import ComplexSlot, Slot, parts_in
from kix.importer.structures import as_real

# The primitives in PyTorch's decompositions that mean what their namesakes in ATen do.
_PRIMS = {"convert_element_type", "iota", "where", "eq", "ne", "lt", "le", "gt", "ge", "abs", "add"}
_PRIMS |= {"sub", "mul", "neg", "exp", "log", "sqrt", "round", "signbit", "fmax", "fmin"}
_IN_PLACE_NAMES = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__"}
_IN_PLACE_NAMES |= {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}

_core_decompositions = cache(core_aten_decompositions)


class Translator:
    def __init__(self, problem: Problem, add_seed: Callable[[], Value]) -> None:
        self.problem = problem
        self._add_seed = add_seed
        self._seed: Value | None = None
        self.draws = 0
        self._decomposing: list[Any] = []
        self._fake_mode: Any = None

    def read(self, slot: Slot) -> Value:
        def replay(view: Value) -> Value:
            if view is slot.base:
                return slot.memory.value
            source, *others = view.op.operands
            again = self.problem.add(view.op.kind, replay(source), *others, **view.op.attributes)
            again.type = view.type
            return again

        if slot.memory.is_stale:
            raise UnsupportedError("a complex tensor and a view of it are changed and read in turn")
        if slot.base is not slot.memory.value:
            slot.value = replay(slot.value)
            slot.base = slot.memory.value
        return slot.value

    def write(self, slot: Slot, value: Value) -> None:
        view = self.read(slot)
        value.typed(view.shape, view.dtype)
        slot.memory.value = replace_view(self.problem, slot.base, view, value)
        for twin in slot.memory.twins:
            twin.is_stale = True

    def holding(self, slot: Slot, example: torch.Tensor) -> Slot | ComplexSlot:
        """The tensor like `example` whose real numbers are those of `slot`."""
        if not example.is_complex():
            return slot
        return self.apply(torch.ops.aten.view_as_complex.default, [slot], {}, example)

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
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._run_nested(target, args)
        if _tensors_in(result):
            self.problem.label = re.sub(r"_+\d*$", "", node.name)
            return self.apply(target, args, kwargs, result)
        if isinstance(result, torch.SymInt | torch.SymFloat) and depends_on_data(result):
            if target in scalars.READS:
                return scalars.read(self.problem, self.read(args[0]), result)
            return scalars.compute(self.problem, target, args, result)
        if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
            raise UnsupportedError(f"{target} is not supported")
        return result  # A size, or the nothing that an assertion gives.

    def _run_nested(self, op: Any, args: Sequence[Any]) -> Any:
        if op.name() == "wrap_with_set_grad_enabled":
            return self.run_graph(args[1], args[2:])
        if op.name() == "wrap_with_autocast":
            with torch.autocast(*args[:4]):
                return self.run_graph(args[4], args[5:])
        if op.name() == "cond" and isinstance(args[0], Slot):
            # Neither branch may change a tensor, so both can run.
            condition = self.problem.reshape(self.read(args[0]), [])
            both = zip(*(self.run_graph(branch, args[3]) for branch in args[1:3]), strict=True)
            return [self._choose(condition, *pair) for pair in both]
        raise UnsupportedError(f"{op} is not supported")

    def _choose(self, condition: Value, first: Any, second: Any) -> Slot:
        slots = isinstance(first, Slot) and isinstance(second, Slot)
        if not slots or first.example.shape != second.example.shape:
            raise UnsupportedError("the branches of cond must give real tensors of one shape")
        chooser = self.problem.convert(condition, torch.bool)
        chosen = self.problem.apply("where", chooser, self.read(first), self.read(second))
        return Slot(chosen, first.example)

    def apply(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
        """Translates one operator, whose results for fake tensors were `result`."""
        if not isinstance(op, torch._ops.OpOverload):
            shown = getattr(op, "__name__", str(op)).replace("_add_batch_dim", "vmap")
            raise UnsupportedError(f"{shown} is not supported")
        examples, leaves = _tensors_in(result), tree_leaves((args, kwargs))
        if any(depends_on_data(n) for tensor in examples for n in tensor.shape):
            raise UnsupportedError(f"{op} gives a shape that depends on data")
        self._fake_mode = self._fake_mode or torch._guards.detect_fake_mode(examples)
        name, in_place = _name_of(op)
        is_complex = any(map(torch.is_complex, examples)) or _has(ComplexSlot, leaves)
        takes_scalars = name in scalars.TAKERS and not is_complex
        if any(map(depends_on_data, leaves)) or (_has(Scalar, leaves) and not takes_scalars):
            raise UnsupportedError(f"{op} takes a Python number that depends on data")
        if is_complex and name in COMPLEX_RULES and "out" not in kwargs:
            return self._apply_to_parts(op, args, kwargs, result)
        if is_complex:
            return self._decompose(op, args, kwargs)
        if name not in HANDLERS:
            return self._expand(op, args, kwargs, examples[0])

        slots = _bind(op, args, kwargs)
        given = tree_map_only(
            (Slot, Scalar), lambda x: self.read(x) if isinstance(x, Slot) else x.value, slots
        )
        call = Call(name, given, result, self._draw)
        call.example = getattr(args[0], "example", None) if args else None
        try:
            values = HANDLERS[name](self.problem, call)
        except UnsupportedError as error:
            raise UnsupportedError(f"{op}: {error}") from None
        if values is NotImplemented:
            return self._expand(op, args, kwargs, examples[0])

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

    def _apply_to_parts(self, op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        (name, in_place), examples, function = _name_of(op), _tensors_in(result), op
        if torch.Tag.inplace_view in op.tags:
            function, in_place = getattr(torch.ops.aten, name), False

        def compute(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
            return real_tensors(COMPLEX_RULES[name](function, *args, **kwargs), examples)

        opened = tree_map_only(ComplexSlot, lambda z: Parts(z.real, z.imag), (args, kwargs))
        with torch._C._DisableAutocast():
            parts = [force() for force in self._record(op, compute, *opened)]
        first = parts_in(args[0]) if args else []
        if in_place:
            for slot, value in zip(first, list(map(self.read, parts)), strict=True):
                self.write(slot, value)
            return args[0]
        if first and torch._C._is_alias_of(examples[0], args[0].example):
            for part in parts:
                part.memory.stand_for([slot.memory for slot in first])
        else:
            parts = [Slot(self.read(part), part.example.clone()) for part in parts]
        slots = [
            ComplexSlot(parts.pop(0), parts.pop(0), x) if x.is_complex() else parts.pop(0)
            for x in examples
        ]
        return slots[0] if isinstance(result, torch.Tensor) else slots

    def _expand(self, op: Any, args: Any, kwargs: Any, result: torch.Tensor) -> Any:
        """Translates a real operator as a composite, or else by PyTorch's decomposition."""
        is_composite = _name_of(op)[0] in COMPOSITES
        is_composite &= not any(parameter.is_out for parameter in op._schema.arguments)
        if _has_autocast_rule(op, result.device.type):
            args, kwargs = tree_map_only(Slot, partial(self._cast, result.dtype), (args, kwargs))
        elif op._can_decompose() and not is_composite:
            return self._decompose(op, args, kwargs)  # Autocast applies to what it calls.
        with torch._C._DisableAutocast():
            return (self._compose if is_composite else self._decompose)(op, args, kwargs)

    def _cast(self, dtype: torch.dtype, slot: Slot) -> Slot:
        """Each of autocast's rules gives an operator's floats the type of its result."""
        if not (dtype.is_floating_point and slot.example.is_floating_point()):
            return slot
        return Slot(self.problem.convert(self.read(slot), dtype), slot.example.to(dtype))

    def _compose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, in_place = _name_of(op)

        def compute(first: Any, *others: Any) -> Any:
            try:
                result = COMPOSITES[name](name, first, *others)
            except UnsupportedError as error:
                raise UnsupportedError(f"{op}: {error}") from None
            return first.copy_(result) if in_place else result

        return self._record(op, compute, list(_bind(op, args, kwargs).values()), {})

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op._can_decompose():
            function = op.decompose
        else:
            function = _core_decompositions().get(op) or decomposition_table.get(op)
        if function is None or op in self._decomposing:
            outermost = self._decomposing[:1]
            needed = f", which {outermost[0]} needs," if outermost and outermost != [op] else ""
            scope = " for complex tensors" if _has(ComplexSlot, tree_leaves((args, kwargs))) else ""
            raise UnsupportedError(f"{op}{needed} is not supported{scope}")
        return self._record(op, function, args, kwargs)

    def _record(self, op: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Translates the operators that `function` calls in place of `op`."""
        recorder = _Recorder(self)
        args = [list(x) if isinstance(x, list) else x for x in args]  # A graph's are immutable.
        args, kwargs = tree_map_only(
            (Slot, ComplexSlot), recorder.example_of, (tuple(args), dict(kwargs))
        )

        def run(step: Callable[[], Any]) -> Any:
            self._decomposing.append(op)
            try:
                with self._fake_mode, recorder:
                    return step()
            except UnsupportedError:
                raise
            except Exception as error:  # Decompositions also assert what they do not handle.
                raise UnsupportedError(f"{op} is not supported ({first_line(error)})") from None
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
        self.draws += 1
        kind = f"random {distribution}"
        numbers = self.problem.add(kind, self._seed, shape=shape, stream=self.draws - 1)
        return numbers.typed(shape, torch.float32)

    def literal(self, tensor: torch.Tensor) -> Value:
        with torch.utils._python_dispatch._disable_current_modes():
            tensor = as_real(tensor)
            numbers = tensor.flatten().tolist()

        def listing(values: list[Any]) -> Value:
            return self.problem.add(
                "literal", shape=tensor.shape, values=values, dtype=tensor.dtype
            )

        if not any(map(is_too_wide, numbers)):
            return listing([int(x) if isinstance(x, bool) else x for x in numbers])
        upper = self.problem.apply("mul", listing([x >> 32 for x in numbers]), 2**32)
        return self.problem.apply("add", upper, listing([x % 2**32 for x in numbers]))


class _Recorder(TorchDispatchMode):
    """Translates the operators that a decomposition calls."""

    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self._translator = translator
        self._slots: dict[int, tuple[torch.Tensor, Any]] = {}  # Holding a tensor keeps its id.

    def example_of(self, slot: Slot | ComplexSlot) -> torch.Tensor:
        self._slots[id(slot.example)] = (slot.example, slot)
        return slot.example

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) in self._slots:
            slot = self._slots[id(tensor)][1]
        elif (constant := getattr(tensor, "constant", tensor)) is not None:
            with torch.utils._python_dispatch._disable_current_modes():
                numbers = Slot(self._translator.literal(constant), as_real(tensor))
                slot = self._translator.holding(numbers, tensor)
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


def _has(kind: type, leaves: Sequence[object]) -> bool:
    return any(isinstance(leaf, kind) for leaf in leaves)


def _name_of(op: Any) -> tuple[str, bool]:
    """Its name in the tables of translations, and whether it works in place."""
    name = op._schema.name.partition("::")[2]
    in_place = name in _IN_PLACE_NAMES or (name.endswith("_") and not name.endswith("__"))
    name = _IN_PLACE_NAMES.get(name, name[:-1]) if in_place else name
    is_ours = op.namespace in ("aten", "kix") or (op.namespace == "prims" and name in _PRIMS)
    return name if is_ours else op._schema.name, in_place


def _has_autocast_rule(op: Any, device: str) -> bool:
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return False
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), f"Autocast{device.upper()}")


def _bind(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = {}
    for position, parameter in enumerate(op._schema.arguments):
        given = args[position] if position < len(args) else parameter.default_value
        given = kwargs.get(parameter.name, given)
        bound[parameter.name] = list(given) if isinstance(given, list | tuple) else given
    return bound
