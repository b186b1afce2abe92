"""Presents a call of a module as a function of tensors alone, and finds its other effects."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from kix.importer import structures
from kix.importer.adaptations import adapted
from kix.importer.problem import UnsupportedError
from kix.importer.structures import Contents, Template

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


@contextlib.contextmanager
def lent_for_tracing(module: torch.nn.Module) -> Iterator[set[str]]:
    """Makes buffers of tensor attributes, and gives their keys. At the end all is as it was.

    torch.export would lose what forward assigns to a plain attribute.
    """
    contents = Contents(map(vars, module.modules()))
    keys = set()
    try:
        for prefix, part in module.named_modules():
            for name in [name for name, value in vars(part).items() if isinstance(value, Tensor)]:
                part._buffers[name] = vars(part).pop(name)
                keys.add(f"{prefix}.{name}".removeprefix("."))
        yield keys
    finally:
        contents.restore()


def _store_assignments(module: torch.nn.Module, before: dict[Any, dict[str, Any]]) -> list[Any]:
    """Turns `self.buffer = x` into a write to the buffer. Gives each one's module and name."""
    assigned = [
        (part, name, old, new.clone())
        for part in module.modules()
        for name, old in before.get(part, {}).items()
        if (new := part._buffers.get(name)) is not old and old is not None and new is not None
        if (old.shape, old.dtype) == (new.shape, new.dtype)
    ]
    for part, name, old, new in assigned:
        part._buffers[name] = old
        old.copy_(new)
    return [(part, name) for part, name, _, _ in assigned]


def unshare(module: torch.nn.Module, assigned: Sequence[tuple[torch.nn.Module, str]]) -> bool:
    """Gives memory of its own to each tensor that forward assigns. Says whether one lacked it.

    Eager would leave the old tensor alone, and kix writes to it. `spectral_norm`'s `weight` starts
    as a view of the parameter.
    """
    holders = Counter(
        value.untyped_storage()._cdata
        for part in module.modules()
        for value in (part._parameters | part._buffers | vars(part)).values()
        if isinstance(value, Tensor) and value.layout == torch.strided
    )
    shared = [x for x in assigned if holders[getattr(*x).untyped_storage()._cdata] > 1]
    for part, name in shared:
        setattr(part, name, getattr(part, name).detach().clone())
    return bool(shared)


class _Attributes:
    """Sees what forward leaves in the module's Python objects, which no problem can keep."""

    def __init__(self, module: torch.nn.Module) -> None:
        parts = list(module.modules())
        self.contents = Contents(map(vars, parts))
        self._weights = {id(weight) for weight in (*module.parameters(), *module.buffers())}
        self._prefixes = {}
        for part in parts:
            for name, value in vars(part).items():
                self._prefixes[id(getattr(value, "__dict__", value))] = f"{_kind(part)}.{name}."
            for table in (vars(part), part._buffers, part._parameters, part._modules):
                self._prefixes[id(table)] = f"{_kind(part)}."

    def changes(self) -> dict[str, Any]:
        """The new values by name, but for mere references to weights, as an RNN keeps."""
        found = {}
        for position in self.contents.changed():
            container = self.contents.containers[position]
            now, earlier = structures.entries_of(container), self.contents.earlier[position]
            for key in (*now, *earlier):
                new, old = now.get(key), earlier.get(key)
                if new is not old and self._matters(new, old):
                    found[f"{self._prefixes.get(id(container), '')}{key}"] = new
        return found

    def _matters(self, new: Any, old: Any) -> bool:
        if type(new) is type(old) and structures.is_plain(new):
            return repr(new) != repr(old)
        if isinstance(new, torch.nn.Module) or isinstance(old, Tensor) and new is None:
            return True
        return any(
            id(leaf) not in self._weights
            if isinstance(leaf, FakeTensor)
            else isinstance(leaf, (*_NUMBERS, str))
            for leaf in structures.flatten(new)[0]
        )


def _kind(part: torch.nn.Module) -> str:
    return type(part).__name__


class _Call:
    """Is no Module, since torch.export resets a module's attributes after the trace."""

    def __init__(self, module: torch.nn.Module, arguments: Any, writes_back: bool) -> None:
        self._module, self._writes_back = module, writes_back
        self._leaves, self._spec = structures.flatten(arguments)
        # Its tensors are the outputs, in order.
        self.result: Template
        self.edits: Template | None = None
        # The names of the attributes that forward leaves changed.
        self.remembered: list[str] = []
        self.assigned: list[tuple[torch.nn.Module, str]] = []

    def run(self, tensors: Sequence[Tensor], earlier: Sequence[Tensor] | None) -> list[Tensor]:
        attributes = _Attributes(self._module)
        try:
            if earlier is not None:
                return self._run_after(tensors, earlier, attributes)
            outputs = self._run_once(tensors)
            self.remembered = list(attributes.changes())
            return outputs
        finally:
            attributes.contents.restore()

    def _run_after(
        self, tensors: Sequence[Tensor], earlier: Sequence[Tensor], attributes: _Attributes
    ) -> list[Tensor]:
        """A second call, that finds the buffers as they were and all else as the first left it."""
        saved = [(x, x.clone()) for x in self._module.buffers() if 0 not in x.stride()]
        self._run_once(earlier)
        for buffer, value in saved:
            buffer.copy_(value)
        first, again = attributes.changes(), _Attributes(self._module)
        outputs = self._run_once(tensors)
        for name, value in again.changes().items():
            if name in first and type(value) in (int, float):
                raise UnsupportedError(
                    f"each call changes the Python number {name}; keep it in a buffer"
                )
        return outputs

    def _run_once(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = self._spec.unflatten(leaves)
        given = Contents([*args, *kwargs.values()])
        buffers = {part: dict(part._buffers) for part in self._module.modules()}
        with adapted():
            result = self._module(*args, **kwargs)

        outputs: list[Tensor] = []
        places: dict[int, int] = {}

        def add_output(tensor: Tensor) -> int:
            places.setdefault(id(tensor), len(outputs))
            outputs.append(structures.as_real(tensor.clone()))
            return len(outputs) - 1

        self.result = Template(result, add_output)
        self.result.refuse_what_may_hide_tensors(leaves)
        if self._writes_back and (edits := given.edits()):
            self.edits = Template(
                edits, lambda x: places[id(x)] if id(x) in places else add_output(x)
            )
            self.edits.refuse_what_may_hide_tensors(leaves)
        self.assigned = _store_assignments(self._module, buffers)
        return outputs


class Flattened(torch.nn.Module):
    """Takes and gives lists of tensors. With `twice`, the second half is an earlier call's."""

    def __init__(
        self, module: torch.nn.Module, arguments: Any, writes_back: bool, twice: bool
    ) -> None:
        super().__init__()
        self.module, self.twice = module, twice
        self.call = _Call(module, arguments, writes_back)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        half = len(tensors) // 2
        if self.twice:
            return self.call.run(tensors[:half], tensors[half:])
        return self.call.run(tensors, None)
