"""Writes a module's constructor as plain Python, so that an emitted module repeats its draws.

Every tensor operation is kept, in order: a draw that is overwritten later still moves the
generator on.
"""

import contextlib
import json
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kix.importer import UnsupportedError

_LONGEST_NOTES = 1 << 20


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        # By storage, so that views, `.data` and Parameters all lead back to what made them.
        self._made: dict[int, tuple[str, Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":  # A fake tensor is asked for its device.
            return func(*args, **kwargs)
        # Before the call, which may overwrite a tensor that came from outside PyTorch.
        arguments = [self.spell(value) for value in args]
        arguments += [f"{name}={self.spell(value)}" for name, value in kwargs.items()]
        result = func(*args, **kwargs)
        results = pytree.tree_leaves(result)
        if func is torch.ops.aten.lift_fresh.default and result is not args[0]:
            self._made[result.untyped_storage()._cdata] = arguments[0], result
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
            if isinstance(tensor, FakeTensor):
                raise UnsupportedError("cannot repeat a constructor without a tensor's values")
            with _disable_current_modes():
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
        raise UnsupportedError(f"cannot repeat a constructor that uses a {type(value).__name__}")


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


def constructor_notes(construct: Callable[[], nn.Module]) -> str:
    """The same, as comments for a problem's file; none for a constructor that cannot be repeated.

    It allocates only if the constructor needs its tensors' values.
    """
    for mode in (FakeTensorMode(allow_non_fake_inputs=True), contextlib.nullcontext()):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            with torch.random.fork_rng(devices=[]), mode:
                recorded = record_constructor(construct)
            break
    else:
        return ""
    notes = [f"// constructor: {line}\n" for line in recorded["lines"]]
    notes += [f"// weight: {json.dumps(weight)}\n" for weight in recorded["weights"]]
    if not recorded["weights"] or sum(map(len, notes)) > _LONGEST_NOTES:
        return ""
    return "\n// For kix-tune emit: how the model draws its weights.\n" + "".join(notes)
