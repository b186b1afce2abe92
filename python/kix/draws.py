"""Writes a module's constructor as plain Python, so that an emitted module repeats its draws.

Every tensor operation is kept, in order: a draw that is overwritten later still moves the
generator on.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        # By storage, so that views, `.data` and Parameters all lead back to what made them.
        self._made: dict[int, tuple[str, Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Before the call, which may overwrite a tensor that came from outside PyTorch.
        arguments = [self.spell(value) for value in args]
        arguments += [f"{name}={self.spell(value)}" for name, value in kwargs.items()]
        result = func(*args, **kwargs)
        results = pytree.tree_leaves(result)
        if func.is_view or not any(isinstance(value, Tensor) for value in results):
            return result
        names = [self._name_if_new(value) for value in results]
        targets = "".join(f"{name}, " for name in names) if result is not results[0] else names[0]
        call = f"torch.ops.{func}({', '.join(arguments)})"
        self.lines.append(call if set(names) == {"_"} else f"{targets.rstrip()} = {call}")
        return result

    def _name_if_new(self, value: object) -> str:
        if not isinstance(value, Tensor) or value.untyped_storage()._cdata in self._made:
            return "_"
        name = f"t{len(self._made)}"
        self._made[value.untyped_storage()._cdata] = name, value
        return name

    def _spell_tensor(self, tensor: Tensor) -> str:
        key = tensor.untyped_storage()._cdata
        if key not in self._made:
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            literal = f"torch.tensor({self.spell(whole.tolist())}, dtype={tensor.dtype})"
            self.lines.append(f"{self._name_if_new(whole)} = {literal}")
        name, first = self._made[key]
        layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        if tensor.dtype != first.dtype:
            return f"{name}.view({tensor.dtype}).as_strided{layout}"
        same = layout == (tuple(first.shape), first.stride(), first.storage_offset())
        return name if same else f"{name}.as_strided{layout}"

    def spell(self, value: object) -> str:
        if isinstance(value, Tensor):
            return self._spell_tensor(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return str(value)
        if value is None or isinstance(value, bool | int | float | str):
            return repr(value)
        raise ValueError(f"cannot repeat a constructor that uses a {type(value).__name__}")


def _weights_of(model: nn.Module) -> Iterator[tuple[str, str, Tensor]]:
    for path, module in model.named_modules(remove_duplicate=False):
        for name, value in {**module._parameters, **module._buffers, **vars(module)}.items():
            if not isinstance(value, Tensor):
                continue
            saved = name in module._buffers and name not in module._non_persistent_buffers_set
            kind = "parameter" if name in module._parameters else "buffer" if saved else "hidden"
            yield (f"{path}.{name}" if path else name), kind, value


def record_constructor(construct: Callable[[], nn.Module]) -> dict[str, Any]:
    """Gives `lines` of Python, and for each of the `weights` its name, kind, shape and value."""
    with _Recorder() as recorder:
        model = construct()
    weights = [
        {"name": name, "kind": kind, "shape": list(tensor.shape), "value": recorder.spell(tensor)}
        for name, kind, tensor in _weights_of(model)
    ]
    return {"lines": recorder.lines, "weights": weights}
