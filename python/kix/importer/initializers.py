"""Finds out how a constructor fills its tensors, without needing their values."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kix.importer.problem import Initializer
from kix.importer.structures import as_real

_KEEPING = {"clone", "_to_copy", "lift_fresh", "lift_fresh_copy", "repeat", "_unsafe_view", "clamp"}


@dataclass(frozen=True)
class Triangle:
    """A constant, zeroed but for a triangle of its last two dimensions: a causal mask."""

    side: str
    diagonal: int
    value: float
    matrix: tuple[int, ...]


def _constant(value: float) -> Initializer:
    return Initializer("constant", (int(value) if isinstance(value, bool) else value,))


def _affine(fill: Any, scale: float, shift: float) -> Initializer | None:
    if not isinstance(fill, Initializer):
        return None
    if fill.kind == "normal":
        return Initializer("normal", (fill.bounds[0] * scale + shift, fill.bounds[1] * abs(scale)))
    return Initializer(fill.kind, tuple(sorted(bound * scale + shift for bound in fill.bounds)))


class FillRecorder(TorchDispatchMode):
    """While active, follows distributions through the operators that constructors use."""

    def __init__(self) -> None:
        super().__init__()
        # By storage, with a tensor that keeps the storage's address its own.
        self._fills: dict[int, tuple[torch.Tensor, Initializer | Triangle | None]] = {}

    def fill_of(self, tensor: torch.Tensor) -> Initializer | Triangle | None:
        fill = self._fills.get(tensor.untyped_storage()._cdata, (None, None))[1]
        if isinstance(fill, Triangle):
            is_whole = tuple(tensor.shape[-2:]) == fill.matrix and tensor.is_contiguous()
            return fill if is_whole else None
        return fill

    def fill_or_range_of(self, tensor: torch.Tensor) -> Initializer | Triangle | None:
        return self.fill_of(tensor) or _range_of(tensor)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            name = op._schema.name.partition("::")[2].removesuffix("_")
            names = [parameter.name for parameter in op._schema.arguments]
            given = dict(zip(names, args, strict=False)) | (kwargs or {})
            if not op.is_view or name == "lift_fresh":
                self._record(name, given, result, op._schema.is_mutable)
        return result

    def _record(self, name: str, given: dict[str, Any], result: Any, in_place: bool) -> None:
        storage = result.untyped_storage()
        if in_place and result.numel() * result.element_size() < storage.nbytes():
            # Such as an embedding's padding row: the rest keeps its distribution, but no pattern.
            if isinstance(self._fills.get(storage._cdata, (None, None))[1], Triangle):
                del self._fills[storage._cdata]
            return
        fill = None if result.is_complex() else self._derive(name, given, result)
        self._fills[storage._cdata] = (result, fill)

    def _derive(self, name: str, given: dict[str, Any], result: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]
        source = self.fill_of(tensors[-1]) if tensors else None
        stem, other = name.removeprefix("new_").removesuffix("_like"), given.get("other")
        if stem in ("zeros", "zero", "ones"):
            return _constant(stem == "ones")
        if stem in ("full", "fill"):
            value = given.get("fill_value", given.get("value", 0))
            return source if isinstance(value, torch.Tensor) else _constant(value)
        if stem in ("rand", "uniform"):
            return Initializer("uniform", (given.get("from", 0), given.get("to", 1)))
        if stem == "randint":
            return Initializer("uniform", (given.get("low", 0), given["high"]))
        if stem in ("randn", "normal"):
            bounds = (given.get("mean", 0), given.get("std", 1))
            return None if any(map(torch.is_tensor, bounds)) else Initializer("normal", bounds)
        if stem == "erfinv":  # trunc_normal_ draws by the inverse distribution function.
            return Initializer("normal", (0, math.sqrt(0.5)))
        if stem in ("mul", "div") and isinstance(other, int | float) and other != 0:
            return _affine(source, other if stem == "mul" else 1 / other, 0)
        if stem in ("add", "sub") and isinstance(other, int | float):
            return _affine(source, 1, given.get("alpha", 1) * (other if stem == "add" else -other))
        if stem in ("tril", "triu") and isinstance(source, Initializer):
            if source.kind != "constant":
                return source
            side = "lower" if stem == "tril" else "upper"
            return Triangle(side, given.get("diagonal", 0), source.bounds[0], result.shape[-2:])
        if isinstance(source, Triangle):
            is_cast = stem in ("clone", "_to_copy") and source.value == 1
            return source if is_cast else None
        if stem == "lift_fresh" and source is None:
            known = getattr(result, "constant", result)
            return None if known is None else _range_of(known)
        return source if stem in _KEEPING or stem == "copy" else None


def _range_of(tensor: torch.Tensor) -> Initializer | None:
    """A distribution over the range of a real tensor's values."""
    if isinstance(tensor, FakeTensor) or tensor.is_meta or tensor.numel() == 0:
        return None
    with torch.utils._python_dispatch._disable_current_modes():
        tensor = as_real(tensor)
        low, high = (bound.item() for bound in torch.aminmax(tensor.detach()))
    if low == high:
        return _constant(low)
    if not (math.isfinite(low) and math.isfinite(high)):
        return None
    return Initializer("uniform", (low + 0, high + (0 if tensor.is_floating_point() else 1)))


def default_fill(tensor: torch.Tensor, role: str) -> Initializer:
    """For a tensor of which only the type is known."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return Initializer("uniform", (0, 2))
    if role == "parameter" and tensor.dim() > 1:
        bound = 1 / math.sqrt(max(math.prod(tensor.shape[1:]), 1))
        return Initializer("uniform", (-bound, bound))
    return Initializer("uniform", (0, 1))
