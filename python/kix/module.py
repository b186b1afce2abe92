"""`kix.compile`: a module that runs another's forward as compiled kernels."""

import dataclasses
import itertools
import json
import os
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._C._dynamo.guards import TensorGuards

from kix import cache, launcher
from kix.importer import Imported, UnsupportedError, import_module, structures
from kix.importer.initializers import default_fill
from kix.importer.tracing import refuse_untraceable
from kix.simulator import SimulatedProgram

MAX_VARIANTS = 32
_MAX_SNAPSHOTS = 4
_SXM_SMS = 132
_GLOBAL_HOOKS = (
    nn.modules.module._global_forward_hooks,
    nn.modules.module._global_forward_pre_hooks,
)

ScheduleLike = str | os.PathLike[str] | Mapping[str, Any]

# Tracing swaps a module's weights for a moment, and PyTorch's tracer is not reentrant.
_tracing = threading.RLock()
_is_tracing = _tracing._is_owned  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True)
class Options:
    precision: str = "eager"
    device: str = "auto"
    schedule: str | None = None  # As JSON.
    store: Path | None = None

    @staticmethod
    def of(
        precision: str = "eager",
        device: str | torch.device = "auto",
        schedule: ScheduleLike | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> "Options":
        if precision not in ("eager", "fp32", "tf32"):
            raise ValueError(f"unknown precision {precision!r}; use eager, fp32 or tf32")
        if not re.fullmatch(r"auto|sim|cuda(:\d+)?", str(device)):
            raise ValueError(f"unknown device {device!r}; use auto, cuda, cuda:N or sim")
        text = None
        if isinstance(schedule, Mapping):
            text = json.dumps(dict(schedule))
        elif schedule is not None:
            text = Path(schedule).read_text(encoding="utf-8-sig")
        return Options(
            precision, str(device), text, None if store is None else Path(store).resolve()
        )

    def simulates(self, device: torch.device) -> bool:
        """Whether tensors on `device` go to the simulator. Raises if they can go nowhere."""
        if self.device in ("auto", "cuda", str(device)) and device.type == launcher.GPU_TYPE:
            return False
        if self.device in ("auto", "sim") and device.type == "cpu":
            return True
        raise ValueError(
            f"device={self.device!r} cannot take tensors on {device}: "
            "'sim' takes CPU tensors, and 'cuda' takes CUDA tensors"
        )


def target_of(device: torch.device, simulated: bool) -> str:
    return "h100-sxm" if simulated or launcher.count_sms(device) >= _SXM_SMS else "h100-pcie"


def as_arguments(example_inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tensor, a sequence of positional arguments, or a mapping of keyword arguments."""
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if isinstance(example_inputs, list | tuple):
        return tuple(example_inputs), {}
    if isinstance(example_inputs, Tensor):
        return (example_inputs,), {}
    raise TypeError(
        f"example_inputs must be a tensor, a tuple or a dict, not {type(example_inputs).__name__}"
    )


def device_of(tensors: Sequence[Tensor | None]) -> torch.device:
    """As in eager, a CPU tensor with no dimensions may stand beside CUDA tensors."""
    devices = {
        tensor.device
        for tensor in tensors
        if tensor is not None and (tensor.dim() or tensor.device.type != "cpu")
    }
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"the inputs and the module must be on one device, but are on {names}")
    return devices.pop() if devices else torch.device("cpu")


def trace(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Imported:
    """The problem owes nothing to any tensor's values, so caches and winners outlast them."""

    def fill_of(tensor: Tensor) -> Any:
        return default_fill(tensor, "parameter" if isinstance(tensor, nn.Parameter) else "input")

    with _tracing:
        return import_module(module, args, kwargs, fill_of=fill_of)


class _Snapshot:
    """All that a trace may have read of a module, but for its weights: the mode, children, hooks
    and plain attributes of it and of every module below."""

    def __init__(self, root: nn.Module) -> None:
        named = list(root.named_modules(remove_duplicate=False))
        self._live = [vars(module) for _, module in named]
        self._tables = [
            (f"{prefix}." if prefix else "", table)
            for prefix, module in named
            for table in (module._parameters, module._buffers)
        ]
        self._weights = [table.values() for _, table in self._tables]
        self.renew()

    def renew(self) -> None:
        nested = ("_modules", "_forward_hooks", "_forward_pre_hooks")
        self._seen = [live | {name: dict(live[name]) for name in nested} for live in self._live]

    def is_current(self) -> bool:
        try:
            return self._live == self._seen
        except (RuntimeError, ValueError):  # A tensor or an array was replaced.
            return False

    def weights(self) -> list[Any]:
        return [*itertools.chain(*self._weights)]

    def names(self) -> list[str]:
        return [prefix + name for prefix, table in self._tables for name in table]


@dataclasses.dataclass
class _Variant:
    """The module compiled for one snapshot and one set of shapes and types."""

    program: launcher.KixProgram
    artifact: cache.Artifact
    imported: Imported
    device: torch.device
    # For each operand, its place among the call's tensors, the weights and then the extras.
    places: list[int]
    extras: list[Tensor]
    input_count: int
    # Some operand is on the CPU, and the program on a GPU.
    moves_operands: bool
    has_complex: bool

    def __post_init__(self) -> None:
        imported = self.imported
        assert imported.result
        self.result = imported.result
        self.is_simple = self.result.is_one_real_tensor and not (
            imported.changed_inputs
            or imported.edits
            or self.extras
            or self.moves_operands
            or self.has_complex
        )

    def operands_among(self, tensors: list[Any]) -> list[Tensor]:
        sources = tensors + self.extras
        operands = [sources[place] for place in self.places]
        return list(map(structures.as_real, operands)) if self.has_complex else operands

    def run(self, tensors: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_simple and not torch.is_grad_enabled():
            return self.program.call([*map(tensors.__getitem__, self.places)], self.device)[0]
        imported = self.imported
        for position in imported.changed_inputs:
            launcher.refuse_overlap(tensors, [position], range(self.input_count))
        operands = self.operands_among(tensors)
        outputs = (
            self._run_moved(operands)
            if self.moves_operands
            else self.program.call(operands, self.device)
        )
        for position in reversed(imported.changed_inputs):
            changed, new = tensors[position].detach(), outputs.pop()
            changed.copy_(torch.view_as_complex(new) if changed.is_complex() else new)
        outputs = launcher.refuse_gradient(outputs, operands)
        if imported.edits:
            structures.Contents([*args, *kwargs.values()]).apply(imported.edits.filled(outputs))
        return outputs[0] if self.result.is_one_real_tensor else self.result.filled(outputs)

    def _run_moved(self, operands: list[Tensor]) -> list[Tensor]:
        moved = [operand.to(self.device) for operand in operands]
        outputs = self.program.call(moved, self.device)
        for index in self.program.updated:
            operands[index].detach().copy_(moved[index])
        return outputs


def _ties_among(weights: list[Any]) -> tuple[tuple[int, int], ...]:
    """A problem reads a tied weight under its first name. The places count from the end."""
    first: dict[int, int] = {}
    places = enumerate(weights, -len(weights))
    pairs = [(first.setdefault(id(x), place), place) for place, x in places if x is not None]
    return tuple(pair for pair in pairs if pair[0] != pair[1])


class _Shortcut:
    """Recognises a call like an earlier one of plain tensors, without building its key."""

    def __init__(self, snapshot: _Snapshot, tensors: list[Any], variant: _Variant) -> None:
        self.snapshot, self.variant = snapshot, variant
        self._autocast = _autocast_state()
        self._absent = [place for place, tensor in enumerate(tensors) if tensor is None]
        present = [tensor for tensor in tensors if tensor is not None]
        self._count = len(tensors)
        self._ties = _ties_among(tensors[variant.input_count :])
        self._matches = TensorGuards(
            *present,
            dynamic_dims_sizes=[list(tensor.shape) for tensor in present],
            dynamic_dims_strides=[list(tensor.stride()) for tensor in present],
        ).check

    def tensors_for(self, args: tuple[Any, ...]) -> list[Any] | None:
        tensors = [*args, *self.snapshot.weights()]
        if len(tensors) != self._count or len(args) != self.variant.input_count:
            return None
        for first, second in self._ties:
            if tensors[first] is not tensors[second]:
                return None
        present = tensors.copy() if self._absent else tensors
        for place in reversed(self._absent):
            if present.pop(place) is not None:
                return None
        # The guards also fail on the fake tensors of another thread's trace.
        same = self._matches(*present) and _autocast_state() == self._autocast
        return tensors if same and self.snapshot.is_current() else None


class _Variants:
    """Everything that is compiled. A copy starts empty, and fills from the disk cache."""

    def __init__(self, original: nn.Module, options: Options) -> None:
        self.original, self.options = original, options
        self.snapshots: list[_Snapshot] = []
        # The one used longest ago first.
        self.kept: OrderedDict[object, tuple[_Variant, _Shortcut | None]] = OrderedDict()
        self.shortcut: _Shortcut | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Variants, (self.original, self.options)

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Variant, list[Any]]:
        """Gives the variant for a call, with the call's tensors and the weights."""
        shortcut = self.shortcut
        if shortcut and not kwargs and (known := shortcut.tensors_for(args)):
            return shortcut.variant, known

        tensors: list[Any] = [*args]
        structure: object = len(args)
        is_plain = not kwargs and all(isinstance(argument, Tensor) for argument in args)
        if not is_plain:
            leaves, spec = structures.flatten((args, kwargs))
            tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
            structure = spec, *(None if isinstance(x, Tensor) else _identity(x) for x in leaves)

        # Also here, since another thread's trace puts fake tensors in the module.
        with _tracing:
            snapshot = self._current_snapshot()
            weights = snapshot.weights()
            tensors += weights
            types = [None if t is None else (t.shape, t.dtype, t.device) for t in tensors]
            key = snapshot, structure, _autocast_state(), _ties_among(weights), *types
            if key not in self.kept:
                self.kept[key] = self._compile(args, kwargs, tensors, snapshot), None
                if len(self.kept) > MAX_VARIANTS:
                    self.kept.popitem(last=False)
            variant, shortcut = self.kept.pop(key)
            # Twice in a row, and the shortcut did not know it: the strides or the grad mode differ.
            if is_plain and (shortcut is None or shortcut is self.shortcut):
                shortcut = _Shortcut(snapshot, tensors, variant)
            self.kept[key] = variant, shortcut
            self.shortcut = shortcut
            return variant, tensors

    def _current_snapshot(self) -> _Snapshot:
        for snapshot in self.snapshots:
            if snapshot.is_current():
                return snapshot
        self.snapshots = [_Snapshot(self.original), *self.snapshots[: _MAX_SNAPSHOTS - 1]]
        return self.snapshots[0]

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any], snapshot: _Snapshot
    ) -> _Variant:
        options = self.options
        device = device_of(tensors)
        simulated = options.simulates(device)
        if simulated and options.device == "auto":
            warnings.warn("kix simulates its kernels, as the tensors are on the CPU", stacklevel=1)
        target = target_of(device, simulated)
        imported = trace(self.original, args, kwargs)
        snapshot.renew()
        weights = snapshot.names()
        # The trace may have given a buffer memory of its own.
        tensors[len(tensors) - len(weights) :] = snapshot.weights()
        artifact = cache.compile_problem(
            cache.Request(imported.text, options.precision, target, options.schedule, options.store)
        )

        program: launcher.KixProgram
        if simulated:
            program = SimulatedProgram(artifact.case, imported.updated, artifact.ptx)
        else:
            program = launcher.KixGpuProgram(
                artifact.case, imported.updated, artifact.ptx, artifact.cubin
            )
            program.load(device)

        inputs = [f"input_{number + 1}" for number in range(len(tensors) - len(weights))]
        place_of = {name: place for place, name in enumerate([*inputs, *weights, *imported.extras])}
        places = [place_of[name] for name in program.operands]
        extras = list(imported.extras.values())
        sources = tensors + extras
        operands = [sources[place] for place in places]
        _refuse_shared_memory(operands, program.updated, program.operands)
        moves = any(operand.device != device for operand in operands)
        has_complex = any(operand.is_complex() for operand in operands)
        return _Variant(
            program, artifact, imported, device, places, extras, len(inputs), moves, has_complex
        )


def _refuse_shared_memory(operands: list[Tensor], updated: list[int], names: list[str]) -> None:
    """A problem's ports are apart, so a change to one buffer would not show in a view of it."""
    spans = [launcher.extent_in_memory(operand) for operand in operands]
    for changed, other in itertools.product(updated, range(len(operands))):
        overlaps = spans[other][0] < spans[changed][1] and spans[changed][0] < spans[other][1]
        if (
            overlaps
            and operands[other] is not operands[changed]
            and not launcher.is_argument(names[other])
        ):
            raise UnsupportedError(
                f"the module changes {names[changed]}, which shares memory with {names[other]}"
            )


def _identity(value: object) -> object:
    """What tells one argument that is not a tensor from another."""
    if structures.is_plain(value):
        return type(value), repr(value)
    raise UnsupportedError(
        f"an argument is a {type(value).__name__}; kix takes tensors, numbers, strings and None, "
        "and tuples, lists, dicts and plain objects of them"
    )


def _autocast_state() -> tuple[object, ...]:
    if not torch._C._is_any_autocast_enabled():
        return ()
    return tuple(
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        for kind in ("cpu", "cuda")
    )


class CompiledModule(nn.Module):
    """Shares the original's parameters, buffers, children and mode, under the same names."""

    _variants: _Variants

    def __init__(self, original: nn.Module, options: Options) -> None:
        super().__init__()
        refuse_untraceable(original)
        shared = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
        self.__dict__.update({name: original.__dict__[name] for name in shared})
        del self.__dict__["training"]
        self.__dict__["_variants"] = _Variants(original, options)

    @property
    def original(self) -> nn.Module:
        return self._variants.original

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            self.__dict__[name] = value
        else:
            setattr(self.original, name, value)

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling look for special methods before the state is there.
        if name.startswith("__") or "_variants" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self.original, name)

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.original._apply(fn, recurse)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.original._load_from_state_dict(*args, **kwargs)

    def prepare(self, *args: Any, **kwargs: Any) -> cache.Artifact:
        """Compiles for such a call without making it, and gives the PTX, case and schedule."""
        return self._variants.find(args, kwargs)[0].artifact

    def operands(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """What such a call would read, by the problem's names."""
        variant, tensors = self._variants.find(args, kwargs)
        return dict(zip(variant.program.operands, variant.operands_among(tensors), strict=True))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Module's own way to forward takes a tenth of a call's time, and matters only for hooks.
        if self._forward_hooks or self._forward_pre_hooks or any(_GLOBAL_HOOKS) or _is_tracing():
            return super().__call__(*args, **kwargs)
        variant, tensors = self._variants.find(args, kwargs)
        return variant.run(tensors, args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing():  # It is part of a larger module, which is compiled whole.
            return self.original(*args, **kwargs)
        variant, tensors = self._variants.find(args, kwargs)
        return variant.run(tensors, args, kwargs)


def compile(
    module: nn.Module,
    example_inputs: object,
    *,
    precision: str = "eager",
    device: str | torch.device = "auto",
    schedule: ScheduleLike | None = None,
    store: str | os.PathLike[str] | None = None,
) -> CompiledModule:
    """Compiles `module` for calls like `example_inputs`. Other shapes compile when first met.

    Without a `schedule`, each compile uses the winner recorded in `store`, else the default.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"kix.compile takes a torch.nn.Module, not {type(module).__name__}")
    original = module.original if isinstance(module, CompiledModule) else module
    compiled = CompiledModule(original, Options.of(precision, device, schedule, store))
    args, kwargs = as_arguments(example_inputs)
    compiled.prepare(*args, **kwargs)
    return compiled
