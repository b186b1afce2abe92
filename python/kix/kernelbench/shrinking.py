"""Shrinks a model file until the simulator can run it, by a rule that knows no problem.

The knobs are the file's module-level integers and, where the file spells them out, the extents of
its inputs. The largest is cut to about a quarter, a half or three quarters, alone or with the
others of its value. A step stands if the model still runs, costs less, and normalises no row so
short that the result is noise. Knobs of 3 or less stay, unless the cost is far above the budget.

A network that spells out its layers' widths stays large. Then each multiple of 8 that its classes
and functions spell out, from 16 up, is divided by 2, 4 or 8, under the same conditions.
"""

import ast
import contextlib
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kix.importer import ModelFile, ModelFileError
from kix.importer.recurrent import WholeRecurrences

_PRODUCTS_PER_ELEMENT = 16  # What one element of traffic costs the simulator, in multiply-adds.
_FAR_ABOVE = 5
_WIDE = 1024


@dataclass(frozen=True)
class Size:
    settings: dict[str, int] = field(default_factory=dict)
    # By input and dimension, the extents that are cut down.
    crops: dict[tuple[int, int], int] = field(default_factory=dict)
    shortest_row: int = 1  # That a norm should have.
    width_divisor: int = 1
    kept_widths: frozenset[int] = frozenset()

    def file(self, path: Path) -> ModelFile:
        return ModelFile(path, self.settings, self._narrow_widths)

    def _is_narrowed(self, width: int) -> bool:
        return width >= 16 and width % 8 == 0 and width not in self.kept_widths

    def _narrow_widths(self, tree: ast.Module) -> ast.Module:
        for part in tree.body:
            if isinstance(part, ast.ClassDef | ast.FunctionDef) and part.name != "get_inputs":
                for node in ast.walk(part):
                    match node:
                        case ast.Constant(value=int(width)) if self._is_narrowed(width):
                            node.value = width // self.width_divisor
        return tree

    def inputs(self, file: ModelFile) -> list[Any]:
        inputs = file.inputs()
        for (position, dimension), extent in self.crops.items():
            inputs[position] = inputs[position].narrow(dimension, 0, extent).contiguous()
        return inputs

    def changed(self, knobs: Sequence[Any], value: int) -> "Size":
        settings = {knob: value for knob in knobs if isinstance(knob, str)}
        crops = {knob: value for knob in knobs if isinstance(knob, tuple)}
        return replace(self, settings=self.settings | settings, crops=self.crops | crops)

    def __str__(self) -> str:
        crops = {f"input_{i + 1}[{d}]": n for (i, d), n in self.crops.items()}
        words = [f"{name}={value}" for name, value in (self.settings | crops).items()]
        return " ".join(words + [f"widths/{self.width_divisor}"] * (self.width_divisor > 1))


class _Cost(TorchDispatchMode):
    total = 0
    shortest_row = sys.maxsize

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        name = op._schema.name.partition("::")[2]
        tensors = [x for x in tree_leaves((args, result)) if torch.is_tensor(x)]
        if not op.is_view:
            self.total += sum(tensor.numel() for tensor in tensors)
        if name in ("native_batch_norm", "native_group_norm", "native_layer_norm"):
            row = result[0].numel() // max(result[1].numel(), 1)
            self.shortest_row = min(self.shortest_row, row)
        elif name in ("mm", "bmm", "addmm", "baddbmm"):
            self.total += result.numel() * tensors[-2].shape[-2] // _PRODUCTS_PER_ELEMENT
        elif name == "convolution":
            positions = (args[0] if args[6] else result).numel()
            self.total += positions * args[1][0].numel() // _PRODUCTS_PER_ELEMENT
        elif name == "rnn":
            steps = args[0].shape[1 if args[-1] else 0]
            self.total += steps * sum(weight.numel() for weight in args[2])
        return result


@dataclass(frozen=True)
class _Measured:
    size: Size
    cost: int
    shortest_row: int
    knobs: dict[Any, int]


def _measure(path: Path, size: Size) -> _Measured:
    file = size.file(path)
    with torch.device("meta"):
        inputs = size.inputs(file)
        model = None
        with contextlib.suppress(ModelFileError):
            model = file.model()
    model = model or file.model().to("meta")  # Some constructors read their tensors.
    with torch.device("meta"), torch.no_grad(), WholeRecurrences(), _Cost() as cost:
        outputs = model(*inputs)
    if any(x.numel() == 0 for x in tree_leaves(outputs) if torch.is_tensor(x)):
        raise ValueError("an output is empty")
    knobs: dict[Any, int] = dict(file.integers())
    named = set(knobs.values())
    for position, tensor in enumerate(inputs):
        for dimension, extent in enumerate(getattr(tensor, "shape", ())):
            if extent not in named or (position, dimension) in size.crops:
                knobs[position, dimension] = extent
    return _Measured(size, cost.total, min(cost.shortest_row, size.shortest_row), knobs)


def _step(path: Path, now: _Measured, knob: Any, least: int) -> _Measured | None:
    value = now.knobs[knob]
    equals = tuple(other for other in now.knobs if now.knobs[other] == value)
    choices = (value // 4 | 1, value // 4, value // 2, value * 3 // 4)
    # A small knob that hardly matters may well be a stride or a count of heads.
    most_cost = now.cost * (0.999 if value > 16 else 0.9)
    for smaller in dict.fromkeys(max(n, least) for n in choices):
        for knobs in dict.fromkeys([(knob,), equals]):
            with contextlib.suppress(Exception):  # Whatever the model raises at a size it refuses.
                then = _measure(path, now.size.changed(knobs, smaller))
                if then.cost > most_cost and len(equals) == 1:
                    return None
                if then.cost <= most_cost and then.shortest_row >= now.shortest_row:
                    return then
    return None


def _turn_knobs(path: Path, now: _Measured, kept: int, least: int, goal: int) -> _Measured:
    settled: set[Any] = set()
    while now.cost > goal:
        open_knobs = [k for k, value in now.knobs.items() if value > kept and k not in settled]
        if not open_knobs:
            break
        knob = max(open_knobs, key=now.knobs.__getitem__)
        if then := _step(path, now, knob, least):
            now = then
        else:
            settled.add(knob)
    return now


def _narrow(path: Path, now: _Measured, goal: int) -> _Measured:
    # A number that equals a knob may be an image's size, and no width.
    for divisor, kept in itertools.product((2, 4, 8), (frozenset(), frozenset(now.knobs.values()))):
        if now.cost > goal and now.size.width_divisor < divisor:
            with contextlib.suppress(Exception):
                then = _measure(path, replace(now.size, width_divisor=divisor, kept_widths=kept))
                if then.cost <= 0.9 * now.cost and then.shortest_row >= now.shortest_row:
                    now = then
    return now


def _lengthen_rows(path: Path, now: _Measured) -> _Measured:
    """A batch of two, say, gives rows that are too short even at full size."""
    wanted = now.size.shortest_row
    for knob, value in now.knobs.items():
        if now.shortest_row < wanted and value < wanted:
            with contextlib.suppress(Exception):
                then = _measure(path, now.size.changed([knob], wanted))
                now = then if then.shortest_row > now.shortest_row else now
    return now


def shrink(path: Path, budget: int, shortest_row: int = 8) -> tuple[Size, int]:
    """A size and its cost, which is within `budget` if the rule gets there."""
    now = _lengthen_rows(path, _measure(path, Size(shortest_row=shortest_row)))
    now = _turn_knobs(path, now, kept=3, least=2, goal=budget)
    now = _narrow(path, now, budget * _FAR_ABOVE)
    now = _turn_knobs(path, now, kept=1, least=1, goal=budget * _FAR_ABOVE)
    return now.size, now.cost


def shrink_keeping_kernels(path: Path, budget: int) -> Size:
    """Halves only what a schedule outlasts: the batch, then variables that stay many tiles wide."""
    now = _measure(path, Size(shortest_row=8))
    with torch.device("meta"):
        batch = now.size.inputs(now.size.file(path))[0].shape[:1]
    names = [knob for knob in now.knobs if isinstance(knob, str)]
    batches = [name for name in names if (now.knobs[name],) == batch][:1]
    for name in batches + [name for name in names if name not in batches]:
        while now.cost > budget and now.knobs[name] // 2 >= (1 if name in batches else _WIDE):
            try:
                then = _measure(path, now.size.changed([name], now.knobs[name] // 2))
            except Exception:  # Whatever the model raises at a size it refuses.
                break
            if then.cost > 0.9 * now.cost or then.shortest_row < now.shortest_row:
                break
            now = then
    return now.size
