"""Decides which of PyTorch's symbolic sizes may stay named axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from kix.importer.expressions import InexpressibleError
from kix.importer.messages import is_users_file
from kix.importer.problem import Problem

# For each tensor input, the axis that each of its dimensions is.
InputAxes = Sequence[Mapping[int, str]]


def write_with_axes(
    problem: Problem, name: str, inputs: Sequence[torch.Tensor], input_axes: InputAxes
) -> str:
    """The problem's text. An axis on whose value the trace depends is written as that value."""
    sizes = [n for tensor in inputs for n in tensor.shape if isinstance(n, torch.SymInt)]
    if not sizes:
        return problem.text(name, {}, {})
    environment = sizes[0].node.shape_env
    hints = {symbol: int(value) for symbol, value in environment.backed_var_to_val.items()}

    names: dict[Any, str] = {}
    fixed: set[str] = set()
    for tensor, dimensions in zip(inputs, input_axes, strict=True):
        for dimension, axis in dimensions.items():
            size = tensor.shape[dimension]
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                names.setdefault(size.node.expr, axis)
            else:
                fixed.add(axis)
    for guard in environment.guards:
        fixed |= _axes_fixed_by(guard, environment.replace(guard.expr), names, hints)

    while True:
        free = {symbol: axis for symbol, axis in names.items() if axis not in fixed}
        symbols = {symbol: free.get(symbol, str(value)) for symbol, value in hints.items()}
        try:
            return problem.text(name, {axis: hints[s] for s, axis in free.items()}, symbols)
        except InexpressibleError as error:
            fixed |= {names[symbol] for symbol in error.symbols}


def _axes_fixed_by(guard: Any, expr: Any, names: dict[Any, str], hints: dict[Any, int]) -> set[str]:
    """A test in the user's code may choose between programs.

    PyTorch's own tests mostly choose between strides, which a problem does not have. Those that
    equate an axis with something else are the exception: they count chunks or fit a weight.
    """
    axes = {names[symbol] for symbol in expr.free_symbols if symbol in names}
    place = guard.sloc.framework_loc
    if is_users_file(getattr(place, "filename", None) or str(place)):
        return axes
    if not isinstance(expr, sympy.Eq):
        return set()

    def holds_when_doubled(axis: str) -> bool:
        return bool(
            expr.subs({s: n * (2 if names.get(s) == axis else 1) for s, n in hints.items()})
        )

    return {axis for axis in axes if not holds_when_doubled(axis)}
