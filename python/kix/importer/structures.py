"""The Python structures around a call's tensors: tuples, lists, dicts, and plain objects."""

import argparse
import collections
import dataclasses
import enum
import numbers
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from kix.importer.problem import UnsupportedError
from kix.importer.scalars import depends_on_data

_PLAIN_TYPES = (numbers.Number, str, bytes, enum.Enum, type, types.NoneType, slice, range)
_PLAIN_TYPES += (torch.Size, torch.dtype, torch.device)  # type: ignore[assignment]
_SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)

Container = list[Any] | dict[Any, Any] | collections.deque[Any]


def is_plain(value: object) -> bool:
    """Whether it can hold no tensor, and its repr tells it from any other."""
    if isinstance(value, slice):
        return all(map(is_plain, (value.start, value.stop, value.step)))
    return isinstance(value, _PLAIN_TYPES)


def _is_record(value: object) -> bool:
    """An object that is no more than its attributes, as a dataclass or a key-value cache is."""
    kind = type(value)
    if kind in (types.SimpleNamespace, argparse.Namespace):
        return True
    # The standard library's queues and loggers belong to other threads too.
    is_users = kind.__module__.partition(".")[0] not in sys.stdlib_module_names
    has_only_a_dict = kind.__new__ is object.__new__ and hasattr(value, "__dict__")
    return is_users and has_only_a_dict and not callable(value) and kind not in _SYMBOLIC_TYPES


@dataclasses.dataclass
class _Opened:
    kind: type
    attributes: dict[str, Any]


def _closed(children: Iterable[dict[str, Any]], kind: Any) -> Any:
    record = kind.__new__(kind)
    vars(record).update(*children)
    return record


pytree.register_pytree_node(_Opened, lambda opened: ([opened.attributes], opened.kind), _closed)


def _open_records(tree: Any, within: frozenset[int] = frozenset()) -> Any:
    def open_one(leaf: Any) -> Any:
        if not _is_record(leaf) or id(leaf) in within:
            return leaf
        return _Opened(type(leaf), _open_records(vars(leaf), within | {id(leaf)}))

    return pytree.tree_map(open_one, tree)


def flatten(tree: Any) -> tuple[list[Any], pytree.TreeSpec]:
    """As PyTorch's own, which also leaves out no tensor that is an object's attribute."""
    leaves, spec = pytree.tree_flatten(tree)
    return (
        pytree.tree_flatten(_open_records(tree)) if any(map(_is_record, leaves)) else (leaves, spec)
    )


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Tensor)]


def as_real(tensor: Tensor) -> Tensor:
    """A problem holds a complex number as a last dimension of 2."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@dataclasses.dataclass(frozen=True)
class _Place:
    index: int
    is_complex: bool


class Template:
    """A structure with, for each tensor, its place in a list."""

    def __init__(self, tree: Any, place_of: Callable[[Tensor], int]) -> None:
        leaves, self._spec = flatten(tree)
        self._leaves = [
            _Place(place_of(leaf), leaf.is_complex()) if isinstance(leaf, Tensor) else leaf
            for leaf in leaves
        ]
        self.is_one_real_tensor = isinstance(tree, Tensor) and not tree.is_complex()

    def refuse_what_may_hide_tensors(self, given: Sequence[object]) -> None:
        for leaf in self._leaves:
            if isinstance(leaf, _SYMBOLIC_TYPES):
                if depends_on_data(leaf):
                    raise UnsupportedError(
                        "forward gives a Python number that depends on data; give the tensor"
                    )
            elif not (isinstance(leaf, _Place) or is_plain(leaf) or any(leaf is x for x in given)):
                raise UnsupportedError(
                    f"forward gives a {type(leaf).__name__}, which kix cannot rebuild"
                )

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        def fill(leaf: Any) -> Any:
            if not isinstance(leaf, _Place):
                return leaf
            tensor = tensors[leaf.index]
            return torch.view_as_complex(tensor) if leaf.is_complex else tensor

        return pytree.tree_unflatten(map(fill, self._leaves), self._spec)


def entries_of(container: Container) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _containers_in(roots: Iterable[Any]) -> list[Container]:
    """Each that could be changed, once and in an order that depends only on the structure."""
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        item = waiting.pop()
        item = vars(item) if _is_record(item) else item
        if isinstance(item, tuple):
            waiting += item
        elif isinstance(item, list | dict | collections.deque) and id(item) not in found:
            found[id(item)] = item
            waiting += entries_of(item).values()
    return list(found.values())


def _refill(container: Container, entries: dict[Any, Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in entries.items():
            container[key] = value
    else:
        container.extend(entries.values())


@dataclasses.dataclass
class _Kept:
    """Stands for what the same container held under `key`."""

    key: Any


class Contents:
    """What the lists, dicts and objects among `roots` hold now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.containers = _containers_in(roots)
        self.earlier = list(map(entries_of, self.containers))

    def changed(self) -> list[int]:
        """Their positions in `containers`."""

        def identities(entries: dict[Any, Any]) -> list[tuple[Any, int]]:
            return [(key, id(value)) for key, value in entries.items()]

        pairs = enumerate(zip(map(entries_of, self.containers), self.earlier, strict=True))
        return [position for position, (now, old) in pairs if identities(now) != identities(old)]

    def restore(self) -> None:
        for position in self.changed():
            _refill(self.containers[position], self.earlier[position])

    def edits(self) -> dict[int, dict[Any, Any]]:
        """The changes since, for `apply` to make to other roots of the same structure."""
        edits = {}
        for position in self.changed():
            earlier = self.earlier[position].items()
            kept = {id(value): _Kept(key) for key, value in earlier if not is_plain(value)}
            entries = entries_of(self.containers[position]).items()
            edits[position] = {key: kept.get(id(value), value) for key, value in entries}
        return edits

    def apply(self, edits: dict[int, dict[Any, Any]]) -> None:
        for position, entries in edits.items():
            earlier = self.earlier[position]
            _refill(
                self.containers[position],
                {key: earlier[x.key] if isinstance(x, _Kept) else x for key, x in entries.items()},
            )
