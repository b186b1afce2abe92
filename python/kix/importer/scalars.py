"""Python numbers that forward reads from tensors, as by `.item()`. They stay on the device."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kix.importer.problem import Problem, Value

READS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)

# The operators whose translations take a Value in place of a number.
TAKERS = {"add", "sub", "rsub", "mul", "div", "pow", "remainder", "floor_divide", "select"}
TAKERS |= {"eq", "ne", "lt", "le", "gt", "ge", "clamp", "clamp_min", "clamp_max", "where"}
TAKERS |= {"masked_fill", "fill", "full", "full_like", "new_full", "scalar_tensor"}

_FUNCTIONS: dict[Any, str] = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_FUNCTIONS |= {operator.truediv: "div", operator.floordiv: "floor_div", operator.pow: "pow"}
_FUNCTIONS |= {operator.mod: "remainder", operator.neg: "neg", torch.sym_float: "copy"}
_FUNCTIONS |= {torch.sym_max: "maximum", torch.sym_min: "minimum", math.trunc: "trunc"}


@dataclass(eq=False)
class Scalar:
    value: Value  # Of rank 0.


def depends_on_data(x: object) -> bool:
    return isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) and not x.node.has_hint()


def _type_of(number: Any) -> torch.dtype:
    return torch.int64 if isinstance(number, torch.SymInt) else torch.float32


def read(problem: Problem, tensor: Value, result: Any) -> Scalar:
    dtype = torch.promote_types(tensor.dtype, _type_of(result))
    return Scalar(problem.convert(problem.reshape(tensor, []), dtype))


def compute(problem: Problem, function: Any, args: Sequence[Any], result: Any) -> Any:
    """Gives `result` itself for what is not followed, which is an error only if it is used."""
    if function not in _FUNCTIONS or any(map(depends_on_data, args)):
        return result
    operands = [x.value if isinstance(x, Scalar) else x for x in args]
    types = [x.dtype for x in operands if isinstance(x, Value)]
    wide = functools.reduce(torch.promote_types, types, _type_of(result))
    value = problem.apply(_FUNCTIONS[function], *operands, dtype=wide).typed([], wide)
    is_integer = isinstance(result, torch.SymInt)
    return Scalar(problem.convert(value, torch.int64) if is_integer else value)
