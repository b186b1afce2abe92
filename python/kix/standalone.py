"""The module in a file that `kix-tune emit` writes. It is copied there after launcher.py."""

from collections.abc import Mapping
from typing import Any

import torch

from kix.launcher import KixGpuProgram, is_argument, refuse_gradient


class KixModel(torch.nn.Module):
    """Holds the original's weights under their own names, and runs one compiled program."""

    program: KixGpuProgram
    inputs: list[tuple[tuple[int, ...], torch.dtype]]
    # The program holds batch norm's or dropout's training behaviour.
    training_only = False

    def __init__(self, weights: Mapping[str, tuple[str, torch.Tensor]]) -> None:
        """A weight's kind is "parameter", "buffer", or "hidden" for one outside the state_dict."""
        super().__init__()
        parameters: dict[int, torch.nn.Parameter] = {}
        for name, (kind, tensor) in weights.items():
            owner, leaf = self._locate(name)
            if kind == "parameter":
                # Tied weights stay tied.
                parameter = torch.nn.Parameter(tensor, requires_grad=tensor.is_floating_point())
                owner._parameters[leaf] = parameters.setdefault(id(tensor), parameter)
            else:
                owner._buffers[leaf] = tensor
            if kind == "hidden":
                owner._non_persistent_buffers_set.add(leaf)
        self._kix_sources = [self._source_of(name) for name in type(self).program.operands]
        self._kix_types = [type(self).program.type_of(name) for name in type(self).program.operands]

    def _locate(self, name: str) -> tuple[torch.nn.Module, str]:
        owner: Any = self
        *path, leaf = name.split(".")
        for step in path:
            if step not in owner._modules:
                owner._modules[step] = torch.nn.Module()
            owner = owner._modules[step]
        return owner, leaf

    def _source_of(self, name: str) -> tuple[Any, Any]:
        """A table and a key; for an input, no table and its position."""
        if is_argument(name):
            return None, int(name.removeprefix("input_")) - 1
        owner, leaf = self._locate(name)
        return (owner._parameters if leaf in owner._parameters else owner._buffers), leaf

    def forward(self, *arguments: Any) -> Any:
        """Arguments that are not tensors were fixed when the program was compiled."""
        compiled = type(self)
        if compiled.training_only and not self.training:
            raise RuntimeError("this module was compiled in training mode, and has no eval mode")
        inputs = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        given = [(tensor.shape, tensor.dtype) for tensor in inputs]
        if given != compiled.inputs:
            raise ValueError(f"this module was compiled for {compiled.inputs}, not for {given}")
        operands = [(inputs if table is None else table)[key] for table, key in self._kix_sources]
        device = (inputs or operands)[0].device
        for name, operand, wanted in zip(
            compiled.program.operands, operands, self._kix_types, strict=True
        ):
            if (operand.shape, operand.dtype) != wanted or operand.device != device:
                raise ValueError(
                    f"{name} must be {wanted} on {device}, "
                    f"not {(tuple(operand.shape), operand.dtype)} on {operand.device}"
                )
        outputs = refuse_gradient(compiled.program.call(operands, device), operands)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
