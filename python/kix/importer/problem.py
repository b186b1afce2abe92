"""A kix problem under construction, and its text."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kix.importer import limits
from kix.importer.expressions import Extent, example_of, spell
from kix.launcher import KIX_DTYPES

FORMAT_VERSION = 1

DTYPE_NAMES = {dtype: name for name, dtype in KIX_DTYPES.items()}


class UnsupportedError(Exception):
    """The module uses an operator, an argument or a dtype that kix does not have."""


@dataclass(eq=False)
class Value:
    """A tensor of the problem. Those inside one ATen operator's translation may lack a type."""

    op: "Op" = field(repr=False)
    type: tuple[tuple[Extent, ...], torch.dtype] | None = None

    @property
    def shape(self) -> tuple[Extent, ...]:
        assert self.type is not None
        return self.type[0]

    @property
    def dtype(self) -> torch.dtype:
        assert self.type is not None
        return self.type[1]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def typed(self, shape: Sequence[Extent], dtype: torch.dtype) -> "Value":
        if dtype not in DTYPE_NAMES:
            raise UnsupportedError(f"the dtype {dtype} is not supported")
        if len(shape) > limits.RANK:
            raise UnsupportedError(f"a rank of {len(shape)} is over the limit of {limits.RANK}")
        if math.prod(extents := list(map(example_of, shape))) > limits.ELEMENTS:
            raise UnsupportedError(f"the shape {extents} is over the limit of 2^48 elements")
        self.type = (tuple(shape), dtype)
        return self


@dataclass(eq=False)
class Op:
    kind: str  # With its function, if it has one: "conv", "pool max".
    operands: Sequence[Any]
    attributes: dict[str, Any]
    label: str
    results: list[Value] = field(default_factory=list)


@dataclass(frozen=True)
class Initializer:
    kind: str  # "constant", "uniform" or "normal".
    bounds: tuple[float, ...]


def quote(text: str) -> str:
    """An MLIR string literal."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return '"' + "".join(plain) + '"'


def _identifier(text: str) -> str:
    return re.sub(r"^(?=\d|$)|\W", "_", text, flags=re.ASCII)


class Problem:
    """Ports and ops in order. Sizes stay symbolic until `text`, when the axes are known."""

    def __init__(self) -> None:
        self.ports: list[Op] = []
        self.ops: list[Op] = []
        self.updates: list[tuple[Value, Value]] = []
        self.outputs: list[Value] = []
        self.label = "t"  # What the next results are named after.

    def port(
        self, role: str, key: str | None, example: torch.Tensor, initializer: Initializer
    ) -> Value:
        if key is not None and re.search(r"^\.|[{/\\]", key):
            raise UnsupportedError(f"the name {key!r} cannot name a buffer's file")
        if key is not None and re.fullmatch(r"out(_\d+)?|input_\d+", key):
            raise UnsupportedError(f"the name {key!r} is kept for inputs and outputs; rename it")
        op = Op(role, [], {"key": key, "initializer": initializer}, key or "input")
        try:
            op.results.append(Value(op).typed(example.shape, example.dtype))
        except UnsupportedError as error:
            raise UnsupportedError(f"{key or f'input {len(self.ports) + 1}'}: {error}") from None
        self.ports.append(op)
        return op.results[0]

    def add_several(self, count: int, kind: str, *operands: Any, **attributes: Any) -> list[Value]:
        """Appends an op. Attributes that are None keep their defaults."""
        written = {name: value for name, value in attributes.items() if value is not None}
        if "dtype" in written and written["dtype"] not in DTYPE_NAMES:
            raise UnsupportedError(f"the dtype {written['dtype']} is not supported")
        if len(self.ports) + len(self.ops) >= limits.OPS:
            raise UnsupportedError(f"the problem is over the limit of {limits.OPS} ops")
        op = Op(kind, operands, written, self.label)
        op.results = [Value(op) for _ in range(count)]
        self.ops.append(op)
        return op.results

    def add(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        return self.add_several(1, kind, *operands, **attributes)[0]

    def apply(self, function: str, *arguments: Any, dtype: torch.dtype | None = None) -> Value:
        types = [x.dtype for x in arguments if isinstance(x, Value) and x.type]
        if dtype == torch.int64 or (dtype is None and torch.int64 in types):
            arguments = tuple(self.wide_integer(x) if is_too_wide(x) else x for x in arguments)
        return self.add(f"elementwise {function}", *arguments, dtype=dtype)

    def wide_integer(self, number: int) -> Value:
        high, low = divmod(number, 2**32)
        upper = self.add("fill", shape=[], value=high, dtype=torch.int64)
        return self.apply("add", self.apply("mul", upper, 2**32), low).typed([], torch.int64)

    def convert(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype == dtype:
            return value
        return self.apply("copy", value, dtype=dtype).typed(value.shape, dtype)

    def reshape(self, value: Value, shape: Sequence[Extent]) -> Value:
        if value.type is None:
            return self.add("reshape", value, shape=shape)
        if same_shape(value.shape, shape):
            return value
        return self.add("reshape", value, shape=shape).typed(shape, value.dtype)

    def broadcast(self, value: Value, shape: Sequence[Extent]) -> Value:
        if same_shape(value.shape, shape):
            return value
        return self.add("broadcast", value, shape=shape).typed(shape, value.dtype)

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        order = [axis % value.rank for axis in order]
        if order == sorted(order):
            return value
        shape = [value.shape[axis] for axis in order]
        return self.add("permute", value, order=order).typed(shape, value.dtype)

    def narrow(self, value: Value, axis: int, start: Extent, length: Extent) -> Value:
        """`start` is not negative."""
        shape = list(value.shape)
        shape[axis] = length
        part = self.add("slice", value, axis=axis, start=start, end=start + length)
        return part.typed(shape, value.dtype)

    def fingerprint(self, earlier_draws: int = 0) -> object:
        """Equal for problems that compute their results by the same ops."""
        names = {op.results[0]: op.attributes["key"] or str(n) for n, op in enumerate(self.ports)}
        for op in self.ops:
            attributes, first = dict(op.attributes), op.results[0]
            if "stream" in attributes:
                attributes["stream"] -= earlier_draws
            operands = [names[x] if isinstance(x, Value) else x for x in op.operands]
            digest = hashlib.sha256(repr((op.kind, operands, attributes)).encode()).hexdigest()
            names |= {result: f"{digest}.{n}" for n, result in enumerate(op.results)}
            if op.kind == "slice" and first.type and first.type == op.operands[0].type:
                names[first] = operands[0]
        updates = {names[state]: names[new] for state, new in self.updates}
        return [names[output] for output in self.outputs], updates

    def text(self, name: str, axes: Mapping[str, int], symbols: Mapping[Any, str]) -> str:
        """`symbols` says how each symbol of PyTorch's is written: as an axis, or as its value."""
        names: dict[Value, str] = {}
        for op in self.ports + self.ops:
            for result in op.results:
                names[result] = f"%{_identifier(op.label)}.{len(names)}"

        def show(item: Any) -> str:
            if isinstance(item, Value):
                return names[item]
            if isinstance(item, list | tuple):
                return "[" + ", ".join(map(show, item)) + "]"
            if isinstance(item, torch.dtype):
                return DTYPE_NAMES[item]
            if isinstance(item, str):
                return quote(item)
            return "none" if item is None else spell(item, symbols)

        def flag(item: Any) -> str:
            return str(item).lower() if isinstance(item, bool) else show(item)

        header = f"kix.problem @{_identifier(name)} version {FORMAT_VERSION}"
        if axes:
            header += " axes(" + ", ".join(f"{axis} = {n}" for axis, n in axes.items()) + ")"
        lines = []
        for op in self.ports:
            port, key, fill = op.results[0], op.attributes["key"], op.attributes["initializer"]
            words = [names[port], "=", f"kix.{op.kind}"] + ([quote(key)] if key else [])
            words += [
                show(port.dtype) + show(port.shape),
                f"{fill.kind}({show(fill.bounds)[1:-1]})",
            ]
            lines.append(" ".join(words))
        for op in self.ops:
            operands = list(op.operands)
            while operands and operands[-1] is None:
                operands.pop()
            arguments = [show(operand) for operand in operands]
            arguments += [f"{key} = {flag(value)}" for key, value in op.attributes.items()]
            lines.append(f"{show(op.results)[1:-1]} = kix.{op.kind}({', '.join(arguments)})")
        lines += [f"kix.update {names[state]} to {names[new]}" for state, new in self.updates]
        lines.append(f"kix.output {show(self.outputs)[1:-1]}")
        return header + " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def is_too_wide(number: object) -> bool:
    """For a problem's numbers, which are doubles. The largest i64 survives by saturation."""
    return isinstance(number, int) and float(number) != number and abs(number) < 2**63 - 1


def same_shape(a: Sequence[Extent], b: Sequence[Extent]) -> bool:
    """Whether the shapes are equal at every value of the axes. It adds no guard."""
    return [str(extent) for extent in a] == [str(extent) for extent in b]
