"""What the translator knows of PyTorch's tensors, which change and share memory through views."""

from dataclasses import dataclass, field

import torch

from kix.importer.problem import Value


@dataclass(eq=False)
class Memory:
    value: Value
    # Copies that stand for the same memory in PyTorch. A write to one leaves the others stale.
    twins: list["Memory"] = field(default_factory=list)
    is_stale: bool = False

    def stand_for(self, viewed: list["Memory"]) -> None:
        if self not in viewed:
            for memory in {twin for first in viewed for twin in (first, *first.twins)} - {self}:
                memory.twins.append(self)
                self.twins.append(memory)


class Slot:
    """A tensor of PyTorch's. Its value was computed when its memory held `base`."""

    def __init__(self, value: Value, example: torch.Tensor, viewed: "Slot | None" = None) -> None:
        self.value = value.typed(example.shape, example.dtype)
        self.example = example
        self.memory: Memory = viewed.memory if viewed else Memory(value)
        self.base: Value = self.memory.value


@dataclass(eq=False)
class ComplexSlot:
    real: Slot
    imag: Slot
    example: torch.Tensor


def parts_in(argument: object) -> list[Slot]:
    if isinstance(argument, ComplexSlot):
        return [argument.real, argument.imag]
    return [argument] if isinstance(argument, Slot) else []
