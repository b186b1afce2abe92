"""Imports a module through torch.export."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensor
from torch.export.graph_signature import InputKind, InputSpec
from torch.utils import _pytree as pytree

from kix.importer.adaptations import adapted
from kix.importer.axes import InputAxes, write_with_axes
from kix.importer.initializers import Triangle, default_fill
from kix.importer.problem import Initializer, Problem, UnsupportedError, Value
from kix.importer.translator import Slot, Translator, users_line

# The state from which random operators draw. Each call adds 1 to it.
SEED_KEY = "kix.seed"

_LONGEST_LITERAL = 256

FillOf = Callable[[torch.Tensor], Initializer | Triangle | None]


@dataclass
class Imported:
    """A problem, and how a call of the module maps to its ports.

    `input_N` is the Nth tensor among the leaves of `(args, kwargs)`; other leaves are part of the
    problem. Parameters and buffers have their `state_dict` keys.
    """

    text: str = ""
    # The values of the states that are no buffers: tensor attributes, large literals, the seed.
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    # The states that a call changes.
    updated: list[str] = field(default_factory=list)
    # The structure of the result, and its leaves that are no tensors, by position.
    output_spec: Any = None
    output_constants: dict[int, Any] = field(default_factory=dict)
    # The tensor inputs, counted from 0, that the module changes in place. Their new values are
    # the problem's last outputs, after the tensors of the result.
    changed_inputs: list[int] = field(default_factory=list)


def _store_assignments(tables: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    """Turns `self.buffer = x` into a write to the buffer, given each table now and before."""
    assigned = [
        (now, name, old, now[name].clone())
        for now, before in tables
        for name, old in before.items()
        if now.get(name) is not old and now.get(name) is not None
    ]
    for table, name, old, new in assigned:
        table[name] = old
        if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            raise UnsupportedError(f"forward gives {name} another shape or dtype")
        old.copy_(new)


def _numbers_of(module: torch.nn.Module) -> dict[tuple[torch.nn.Module, str], Any]:
    return {
        (part, name): value
        for part in module.modules()
        for name, value in vars(part).items()
        if type(value) in (int, float) and value == value
    }


class _Flattened(torch.nn.Module):
    """Takes and gives plain lists of tensors."""

    def __init__(self, module: torch.nn.Module, arguments: Any, imported: Imported) -> None:
        super().__init__()
        self.module = module
        # The numbers that forward assigns. torch.export would reset a plain attribute.
        changed: dict[tuple[torch.nn.Module, str], Any] = {}
        self.changed_numbers = changed.copy

        def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            remaining = iter(tensors)
            args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), arguments)
            before = [(m._buffers, dict(m._buffers)) for m in module.modules()]
            numbers = _numbers_of(module)
            with adapted():
                leaves, imported.output_spec = pytree.tree_flatten(module(*args, **kwargs))
            changed.update(
                item for item in _numbers_of(module).items() if item not in numbers.items()
            )
            others = {i: leaf for i, leaf in enumerate(leaves) if not torch.is_tensor(leaf)}
            imported.output_constants = others
            outputs = [leaf.clone() for leaf in leaves if torch.is_tensor(leaf)]
            _store_assignments(before)
            return outputs

        self.call = call

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return self.call(tensors)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch.export logs partial graphs and warns of its own workings."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


@contextlib.contextmanager
def _attributes_as_buffers(module: torch.nn.Module) -> Iterator[set[str]]:
    """Gives their keys. torch.export would lose what forward assigns to a plain attribute."""
    moved = [
        (prefix, part, name, value)
        for prefix, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor)
    ]
    try:
        for _, part, name, _ in moved:
            part._buffers[name] = vars(part).pop(name)
        yield {f"{prefix}.{name}".removeprefix(".") for prefix, _, name, _ in moved}
    finally:
        for _, part, name, value in moved:
            part._buffers.pop(name, None)
            vars(part)[name] = value


def _export(module: _Flattened, tensors: list[torch.Tensor], input_axes: InputAxes) -> Any:
    # Fresh tensors, so that neither strides nor aliasing between the examples enter the problem.
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        examples = [torch.empty(t.shape, dtype=t.dtype, device=t.device) for t in tensors]
    dynamic = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in input_axes]
    try:
        with _quietly(), torch.no_grad():
            shapes = (dynamic,) if any(dynamic) else None
            return torch.export.export(module, (examples,), dynamic_shapes=shapes, strict=False)
    except UnsupportedError:
        raise
    except Exception as error:
        if any(dynamic):  # Some code runs only on plain integers.
            return _export(module, tensors, [{} for _ in tensors])
        reason = (str(error).strip().splitlines() or [""])[0]
        place = users_line("".join(traceback.format_tb(error.__traceback__)))
        raise UnsupportedError(
            f"torch.export cannot trace the module{place}: {type(error).__name__}: {reason}"
        ) from error


def _refuse_counters(first: _Flattened, arguments: Any, tensors: list[torch.Tensor]) -> None:
    """A number that forward assigns may be a cached size. If it moves again, it counts calls."""
    if changed := first.changed_numbers():
        second = _Flattened(first.module, arguments, Imported())
        with contextlib.ExitStack() as stack:
            for (part, name), value in changed.items():
                stack.enter_context(mock.patch.dict(vars(part), {name: value}))
            _export(second, tensors, [{} for _ in tensors])
        for part, name in second.changed_numbers().keys() & changed.keys():
            raise UnsupportedError(
                f"each call changes the Python number {type(part).__name__}.{name}; "
                "keep it in a buffer"
            )


class _Ports:
    """Gives each input of an exported program its place in the problem."""

    def __init__(self, program: Any, imported: Imported, fill_of: FillOf) -> None:
        self.problem = Problem()
        self.translator = Translator(self.problem, self._add_seed)
        self._program, self._imported, self._fill_of = program, imported, fill_of
        self._shared: dict[int, Slot] = {}
        self.inputs: list[tuple[Value, Slot]] = []
        self.stored: list[tuple[str, Value, Slot]] = []

    def _port(self, role: str, key: str | None, example: torch.Tensor, actual: Any) -> Value:
        fill = self._fill_of(actual)
        if not isinstance(fill, Initializer) or (
            fill.kind == "normal" and not actual.is_floating_point()
        ):
            fill = default_fill(actual, role)
        return self.problem.port(role, key, example, fill)

    def _add_seed(self) -> Value:
        with torch.utils._python_dispatch._disable_current_modes():
            start = self._imported.extras[SEED_KEY] = torch.tensor(torch.initial_seed() % 2**48)
        seed = self.problem.port("state", SEED_KEY, start, Initializer("uniform", (0, 2**48)))
        self.problem.updates.append((seed, self.problem.apply("add", seed, 1)))
        return seed

    def add_input(self, example: torch.Tensor, actual: torch.Tensor) -> Slot:
        port = self._port("input", None, example, actual)
        self.inputs.append((port, Slot(port, example)))
        return self.inputs[-1][1]

    def add_stored(self, spec: InputSpec, example: torch.Tensor, attributes: set[str]) -> Slot:
        if spec.kind not in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            raise UnsupportedError(f"{spec.target} is not a tensor")
        actual = self._program.state_dict.get(spec.target, self._program.constants.get(spec.target))
        key = spec.target.removeprefix("module.")
        self.problem.label = key
        is_literal = spec.kind == InputKind.CONSTANT_TENSOR and "lifted_tensor" in key
        if is_literal and actual.numel() <= _LONGEST_LITERAL and not isinstance(actual, FakeTensor):
            return Slot(self.translator.literal(actual), example)
        fill = self._fill_of(actual)
        if spec.kind != InputKind.PARAMETER and isinstance(fill, Triangle):
            full = self.problem.add(
                "fill", shape=actual.shape, value=fill.value, dtype=actual.dtype
            )
            mask = self.problem.add(f"triangle {fill.side}", full, diagonal=fill.diagonal)
            value = self.problem.add(
                "constant", mask, key=key if spec.persistent and key not in attributes else None
            )
        else:
            role = "parameter" if spec.kind == InputKind.PARAMETER else "state"
            value = self._port(role, key, example, actual)
        if spec.kind == InputKind.CONSTANT_TENSOR or key in attributes:
            self._imported.extras[key] = actual
        # Tied weights have a port under each of their keys, and the problem reads the first.
        slot = self._shared.setdefault(id(actual), Slot(value, example))
        self.stored.append((key, slot.base, slot))
        return slot

    def finish(self, results: Sequence[Slot], with_changed_inputs: bool) -> None:
        self.problem.outputs = [self.translator.read(slot) for slot in results]
        for position, (port, slot) in enumerate(self.inputs):
            if with_changed_inputs and slot.memory.value is not port:
                self._imported.changed_inputs.append(position)
                self.problem.outputs.append(slot.memory.value)
        for key, port, slot in self.stored:
            update = (port, slot.memory.value)
            if slot.memory.value is not port and update not in self.problem.updates:
                if port.op.kind != "state":
                    raise UnsupportedError(f"the module changes the {port.op.kind} {key} in place")
                self.problem.updates.append(update)
        self._imported.updated = [port.op.attributes["key"] for port, _ in self.problem.updates]
        if not self.problem.outputs and not self.problem.updates:
            raise UnsupportedError("the module gives no tensor")


def import_module(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    input_axes: InputAxes | None = None,
    fill_of: FillOf = lambda tensor: None,
    with_changed_inputs: bool = True,
) -> Imported:
    """Traces `module(*args, **kwargs)` on real or fake tensors, and changes none of them.

    `fill_of` says how a tensor was initialised; without it, the text depends on no tensor's
    values. Raises UnsupportedError.
    """
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise UnsupportedError("a TorchScript module cannot be traced; pass the original")
    imported = Imported()
    arguments = (tuple(args), dict(kwargs or {}))
    tensors = [leaf for leaf in pytree.tree_leaves(arguments) if torch.is_tensor(leaf)]
    input_axes = input_axes or [{} for _ in tensors]
    with _attributes_as_buffers(module) as attributes:
        flattened = _Flattened(module, arguments, imported)
        program = _export(flattened, tensors, input_axes)
        _refuse_counters(flattened, arguments, tensors)

    ports = _Ports(program, imported, fill_of)
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = list(zip(program.graph_signature.input_specs, placeholders, strict=True))
    inputs = [node for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    slots = {
        node: ports.add_input(node.meta["val"], actual)
        for node, actual in zip(inputs, tensors, strict=True)
    }
    for spec, node in specs:
        if node not in slots:
            slots[node] = ports.add_stored(spec, node.meta["val"], attributes)
    is_fake = any(isinstance(x, FakeTensor) for x in (*tensors, *module.state_dict().values()))
    if not is_fake and any(isinstance(x, FakeTensor) for x in imported.extras.values()):
        raise UnsupportedError("forward makes a tensor in a way that torch.export cannot follow")
    with _quietly(), torch.no_grad():
        results = ports.translator.run_graph(program.graph_module, [slots[n] for n in placeholders])
        ports.finish(results, with_changed_inputs)
    examples = [node.meta["val"] for node in inputs]
    imported.text = write_with_axes(
        ports.problem, name or type(module).__name__, examples, input_axes
    )
    return imported
