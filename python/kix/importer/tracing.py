"""Imports a module through torch.export."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.export.graph_signature import InputKind, InputSpec
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from kix.importer.axes import InputAxes, write_with_axes
from kix.importer.flattening import Flattened, lent_for_tracing, unshare
from kix.importer.initializers import Triangle, default_fill
from kix.importer.messages import first_line, place_of
from kix.importer.problem import Initializer, Problem, UnsupportedError, Value
from kix.importer.slots import Slot
from kix.importer.structures import Template, as_real, tensors_in
from kix.importer.translator import Translator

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
    # Its tensors are the problem's first outputs.
    result: Template | None = None
    # What the module does to the arguments' lists, dicts and objects, for `Contents.apply`.
    edits: Template | None = None
    # The tensor inputs, counted from 0, that the module changes in place. Their new values are
    # the problem's last outputs.
    changed_inputs: list[int] = field(default_factory=list)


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


def _export(module: Flattened, tensors: list[torch.Tensor], input_axes: InputAxes) -> Any:
    # Fresh tensors, so that neither strides nor aliasing between the examples enter the problem.
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        examples = [torch.empty(t.shape, dtype=t.dtype, device=t.device) for t in tensors]
    dynamic = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in input_axes]
    try:
        with _quietly(), torch.no_grad():
            shapes = (dynamic,) if any(dynamic) else None
            return torch.export.export(module, (examples,), dynamic_shapes=shapes, strict=False)
    except UnsupportedError as error:
        raise UnsupportedError(f"{error}{place_of(error)}") from None
    except (Exception, SystemExit) as error:
        if any(dynamic):  # Some code runs only on plain integers.
            return _export(module, tensors, [{} for _ in tensors])
        reason = f"{type(error).__name__}: {first_line(error)}"
        if isinstance(error, GuardOnDataDependentSymNode):
            reason = "a branch, an assertion or a shape depends on data"
        raise UnsupportedError(
            f"torch.export cannot trace the module{place_of(error)}: {reason}"
        ) from error


class _Ports:
    """Gives each input of an exported program its place in the problem."""

    def __init__(self, program: Any, fill_of: FillOf) -> None:
        self.problem = Problem()
        self.translator = Translator(self.problem, self._add_seed)
        self.imported = Imported()
        self._program, self._fill_of = program, fill_of
        self._shared: dict[int, Slot] = {}
        self._inputs: list[tuple[Value, Slot]] = []
        self._stored: list[tuple[str, Value, Slot]] = []

    def _port(self, role: str, key: str | None, example: torch.Tensor, actual: Any) -> Value:
        fill = self._fill_of(actual)
        if not isinstance(fill, Initializer) or (
            fill.kind == "normal" and not example.is_floating_point()
        ):
            fill = default_fill(example, role)
        return self.problem.port(role, key, example, fill)

    def _add_seed(self) -> Value:
        with torch.utils._python_dispatch._disable_current_modes():
            start = self.imported.extras[SEED_KEY] = torch.tensor(torch.initial_seed() % 2**48)
        seed = self.problem.port("state", SEED_KEY, start, Initializer("uniform", (0, 2**48)))
        self.problem.updates.append((seed, self.problem.apply("add", seed, 1)))
        return seed

    def add_input(self, example: torch.Tensor, actual: torch.Tensor) -> Slot:
        port = self._port("input", None, example, actual)
        self._inputs.append((port, Slot(port, example)))
        return self._inputs[-1][1]

    def add_stored(
        self, spec: InputSpec, example: torch.Tensor, attributes: set[str], may_be_literal: bool
    ) -> Slot:
        if spec.kind not in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            raise UnsupportedError(f"{spec.target} is not a tensor")
        actual = self._program.state_dict.get(spec.target, self._program.constants.get(spec.target))
        key = spec.target.removeprefix("module.")
        self.problem.label = key
        is_constant, fill = spec.kind == InputKind.CONSTANT_TENSOR, self._fill_of(actual)
        is_short = actual.numel() <= _LONGEST_LITERAL and not isinstance(actual, FakeTensor)
        if is_constant and "lifted_tensor" in key and is_short and may_be_literal:
            value = self.translator.literal(actual)
        else:
            if spec.kind != InputKind.PARAMETER and isinstance(fill, Triangle):
                is_saved = spec.persistent and key not in attributes
                value = self._add_mask(fill, example, key if is_saved else None)
            else:
                role = "parameter" if spec.kind == InputKind.PARAMETER else "state"
                value = self._port(role, key, example, actual)
            if is_constant or key in attributes:
                self.imported.extras[key] = actual
        # Tied weights have a port under each of their keys, and the problem reads the first.
        slot = self._shared.setdefault(id(actual), Slot(value, example))
        self._stored.append((key, slot.base, slot))
        return slot

    def _add_mask(self, fill: Triangle, example: torch.Tensor, key: str | None) -> Value:
        full = self.problem.add("fill", shape=example.shape, value=fill.value, dtype=example.dtype)
        mask = self.problem.add(f"triangle {fill.side}", full, diagonal=fill.diagonal)
        return self.problem.add("constant", mask, key=key)

    def finish(self, results: Sequence[Slot], inputs_written_back: int) -> None:
        self.problem.outputs = [self.translator.read(slot) for slot in results]
        for position, (port, slot) in enumerate(self._inputs[:inputs_written_back]):
            if self.translator.read(slot) is not port:
                self.imported.changed_inputs.append(position)
                self.problem.outputs.append(slot.value)
        for key, port, slot in self._stored:
            update = (port, self.translator.read(slot))
            if slot.value is not port and update not in self.problem.updates:
                if port.op.kind not in ("state", "parameter"):
                    raise UnsupportedError(f"the module changes the constant {key} in place")
                port.op.kind = "state"
                self.problem.updates.append(update)
        self.imported.updated = [port.op.attributes["key"] for port, _ in self.problem.updates]
        if not self.problem.outputs and not self.problem.updates:
            raise UnsupportedError("the module gives no tensor")


@dataclass
class _Trace:
    problem: Problem
    imported: Imported
    examples: list[torch.Tensor]
    draws: int
    # The attributes that forward leaves changed.
    remembered: list[str]


def _is_made_in_forward(node: torch.fx.Node) -> bool:
    return all("lift_fresh" in str(user.target) for user in node.users)


def _trace(
    module: torch.nn.Module,
    arguments: Any,
    input_axes: InputAxes | None,
    fill_of: FillOf,
    is_live: bool,
    twice: bool = False,
) -> _Trace:
    given = tensors_in(arguments)
    tensors = given * 2 if twice else given
    with lent_for_tracing(module) as attributes:
        flattened = Flattened(module, arguments, is_live, twice)
        program = _export(flattened, tensors, input_axes or [{} for _ in tensors])
    if unshare(module, flattened.call.assigned):
        return _trace(module, arguments, input_axes, fill_of, is_live, twice)

    ports = _Ports(program, fill_of)
    translator, imported = ports.translator, ports.imported
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = list(zip(program.graph_signature.input_specs, placeholders, strict=True))
    inputs = [node for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    with _quietly(), torch.no_grad():
        slots = {
            node: ports.add_input(as_real(node.meta["val"]), actual)
            for node, actual in zip(inputs, tensors, strict=True)
        }
        for spec, node in specs:
            if node not in slots:
                may_be_literal = not is_live or _is_made_in_forward(node)
                example = as_real(node.meta["val"])
                slots[node] = ports.add_stored(spec, example, attributes, may_be_literal)
                if _is_made_in_forward(node):  # A write to it does not outlast the call.
                    slots[node] = Slot(slots[node].value, example)
        is_fake = any(
            isinstance(x, FakeTensor) for x in (*tensors, *module.parameters(), *module.buffers())
        )
        if not is_fake and any(isinstance(x, FakeTensor) for x in imported.extras.values()):
            raise UnsupportedError(
                "forward makes a tensor in a way that torch.export cannot follow"
            )
        held = [translator.holding(slots[node], node.meta["val"]) for node in placeholders]
        ports.finish(translator.run_graph(program.graph_module, held), len(given) * is_live)
    call = flattened.call
    imported.result, imported.edits = call.result, call.edits
    examples = [node.meta["val"] for node in inputs]
    return _Trace(ports.problem, imported, examples, translator.draws, call.remembered)


def _refuse_memory(first: _Trace, second: _Trace) -> None:
    """What forward leaves in an attribute may be a cache or a log, but must not change a result."""
    if first.problem.fingerprint() != second.problem.fingerprint(earlier_draws=first.draws):
        raise UnsupportedError(
            f"each call depends on what the last one left in {', '.join(first.remembered[:3])}; "
            "keep it in a buffer of one shape and dtype or pass it in, or, if only the first call "
            "differs, make that one in eager"
        )


def refuse_untraceable(module: torch.nn.Module) -> None:
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise UnsupportedError("a TorchScript module cannot be traced; pass the original")
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise UnsupportedError("a lazy layer has no weights yet; call the module once first")


def import_module(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    input_axes: InputAxes | None = None,
    fill_of: FillOf = lambda tensor: None,
    is_live: bool = True,
) -> Imported:
    """Traces `module(*args, **kwargs)` on real or fake tensors, and changes none of them.

    `fill_of` says how a tensor was initialised; without it, the text depends on no tensor's
    values. `is_live` says that the problem will run in the module's place: then changes to the
    arguments are outputs, and each tensor that exists before the call is a port. Raises
    UnsupportedError.
    """
    refuse_untraceable(module)
    arguments = (tuple(args), dict(kwargs or {}))
    for tensor in (*tensors_in(arguments), *module.parameters(), *module.buffers()):
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise UnsupportedError("kix takes no sparse, nested or quantised tensors")
    trace = _trace(module, arguments, input_axes, fill_of, is_live)
    if trace.remembered:
        fixed = (
            _trace(module, arguments, None, fill_of, is_live) if any(input_axes or ()) else trace
        )
        _refuse_memory(fixed, _trace(module, arguments, None, fill_of, is_live, twice=True))
    trace.imported.text = write_with_axes(
        trace.problem,
        name or type(module).__name__,
        trace.examples,
        input_axes or [{} for _ in trace.examples],
    )
    return trace.imported
