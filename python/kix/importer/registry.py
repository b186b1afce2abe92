"""How ATen operators find their translations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kix.importer.expressions import Extent
from kix.importer.problem import Problem, Value


@dataclass
class Call:
    """One use of an ATen operator. Tensor arguments are Values."""

    name: str  # Without its namespace, overload, or the underscore of an in-place operator.
    arguments: dict[str, Any]  # In the schema's order, with defaults filled in.
    result: Any  # What PyTorch returned for fake tensors.
    draw: Callable[[str, Sequence[Extent]], Value]  # Fresh "uniform" or "normal" f32 numbers.
    example: torch.Tensor | None = None  # The first argument as a fake tensor, with its strides.
    # New values of arguments that the operator changes, by name.
    changed: dict[str, Value] = field(default_factory=dict)

    def __getitem__(self, key: str | int) -> Any:
        return list(self.arguments.values())[key] if isinstance(key, int) else self.arguments[key]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    @property
    def first_result(self) -> torch.Tensor:
        return self.result if isinstance(self.result, torch.Tensor) else self.result[0]

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(self.first_result.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.first_result.dtype


# A handler gives a Value, or for several results a list. An entry of the list may be a function
# that gives the Value, which is called only if the result is used, and the list may stop early.
# NotImplemented leaves the call to a composite, or else to PyTorch's own decomposition.
Handler = Callable[[Problem, Call], Any]

HANDLERS: dict[str, Handler] = {}

# Takes an operator's name and then all its arguments, and computes it with other operators. As with
# a handler, one of several results may be a function, and the list may stop early.
Composite = Callable[..., Any]

COMPOSITES: dict[str, Composite] = {}


def translates(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def ranked(stem: str) -> str:
    """ranked("conv{}d") is "conv1d conv2d conv3d"."""
    return " ".join(stem.replace("{}", rank) for rank in "123")
