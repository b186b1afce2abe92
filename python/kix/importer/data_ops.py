"""ATen operators that make or move elements."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from kix.importer.expressions import Extent
from kix.importer.problem import Problem, UnsupportedError, Value, is_too_wide
from kix.importer.registry import Call, ranked, translates


@translates("alias clone contiguous detach lift_fresh lift_fresh_copy positive resolve_conj")
@translates("to _to_copy type_as convert_element_type resolve_neg")
def convert(problem: Problem, call: Call) -> Any:
    return problem.convert(call[0], call.dtype)


@translates("view reshape _unsafe_view flatten unflatten squeeze unsqueeze view_as reshape_as")
def reshape(problem: Problem, call: Call) -> Any:
    if call[0].dtype != call.dtype:
        raise UnsupportedError("viewing the bits of one dtype as another is not supported")
    return problem.reshape(call[0], call.shape)


@translates("permute transpose t")
def permute(problem: Problem, call: Call) -> Any:
    order = list(range(call[0].rank))
    if call.name == "permute":
        order = call[1]
    elif order:
        first, second = (0, -1) if call.name == "t" else (call[1], call[2])
        order[first], order[second] = order[second], order[first]
    return problem.permute(call[0], order)


@translates("expand expand_as broadcast_to")
def expand(problem: Problem, call: Call) -> Any:
    return problem.broadcast(call[0], call.shape)


def _slice(problem: Problem, source: Value, call: Call) -> Value:
    step = None if str(call["step"]) == "1" else call["step"]
    start = None if str(call["start"]) == "0" else call["start"]
    end = None if str(call["end"]) == str(2**63 - 1) else call["end"]
    if start is None and end is None and step is None:
        return source
    return problem.add("slice", source, axis=call["dim"], start=start, end=end, step=step)


@translates("slice")
def slice_(problem: Problem, call: Call) -> Any:
    return _slice(problem, call[0], call)


def _select(problem: Problem, source: Value, axis: int, index: Extent) -> Value:
    shape = list(source.shape)
    extent = shape.pop(axis)
    start = index + extent if index < 0 else index
    return problem.reshape(problem.narrow(source, axis, start, 1), shape)


@translates("select")
def select(problem: Problem, call: Call) -> Any:
    if isinstance(call["index"], Value):
        return problem.add("take", call[0], call["index"], axis=call["dim"] % call[0].rank)
    return _select(problem, call[0], call["dim"], call["index"])


@translates("unbind")
def unbind(problem: Problem, call: Call) -> Any:
    return [partial(_select, problem, call[0], call["dim"], i) for i in range(len(call.result))]


@translates("split split_with_sizes chunk unsafe_split unsafe_chunk unsafe_split_with_sizes")
def split(problem: Problem, call: Call) -> Any:
    parts, start, axis = [], 0, call["dim"]
    for part in call.result:
        parts.append(partial(problem.narrow, call[0], axis, start, part.shape[axis]))
        start = start + part.shape[axis]
    return parts


@translates("unfold")
def unfold(problem: Problem, call: Call) -> Any:
    return problem.add("unfold", call[0], axis=call[1], size=call["size"], step=call["step"])


@translates("diagonal diagonal_copy")
def diagonal(problem: Problem, call: Call) -> Any:
    source, offset = call[0], call["offset"]
    pair = [call["dim1"] % source.rank, call["dim2"] % source.rank]
    moved = problem.permute(source, [d for d in range(source.rank) if d not in pair] + pair)
    *leading, rows, columns = moved.shape
    flat = problem.reshape(moved, [*leading, rows * columns])
    start = offset if offset >= 0 else -offset * columns
    end = start + call.shape[-1] * (columns + 1)
    return problem.add("slice", flat, axis=-1, start=start, end=end, step=columns + 1)


@translates("as_strided")
def as_strided(problem: Problem, call: Call) -> Any:
    source, example = call[0], call.example
    assert example is not None
    first = call.get("storage_offset", example.storage_offset()) - example.storage_offset()
    steps = list(zip(call["size"], call["stride"], strict=True))
    last = first + sum((extent - 1) * stride for extent, stride in steps)
    if not example.is_contiguous() or first < 0 or last >= example.numel():
        raise UnsupportedError("it must stay within a contiguous tensor")
    offsets = problem.add("fill", shape=[], value=first, dtype=torch.int64)
    for axis, (extent, stride) in enumerate(steps):
        along = problem.add("iota", length=extent, step=stride)
        along = problem.reshape(along, [extent] + [1] * (len(steps) - axis - 1))
        offsets = problem.apply("add", offsets, along)
    return problem.add("take", problem.reshape(source, [example.numel()]), offsets)


@translates("repeat")
def repeat(problem: Problem, call: Call) -> Any:
    repeats = call["repeats"]
    shape = [1] * (len(repeats) - call[0].rank) + list(call[0].shape)
    spread = problem.reshape(call[0], [n for extent in shape for n in (1, extent)])
    tiled = [n for pair in zip(repeats, shape, strict=True) for n in pair]
    return problem.reshape(problem.broadcast(spread, tiled), call.shape)


@translates("repeat_interleave")
def places_of_repeats(problem: Problem, call: Call) -> Any:
    """The overload that takes only counts. The others pick by it."""
    if "self" in call.arguments:
        return NotImplemented
    ends = problem.add("cumulative sum", call["repeats"], axis=0)
    places = problem.reshape(problem.add("iota", length=call.shape[0]), [call.shape[0], 1])
    passed = problem.add("reduction sum", problem.apply("le", ends, places), axes=[1])
    return problem.convert(passed.typed(call.shape, torch.int64), call.dtype)


def replace_view(problem: Problem, base: Value, view: Value, new: Value) -> Value:
    """`base` after `new` is written to `view`, which derives from it by views alone."""
    if view is base:
        return new
    op, source = view.op, view.op.operands[0]
    if op.kind == "reshape":
        whole = problem.reshape(new, source.shape)
    elif op.kind == "permute":
        whole = problem.permute(new, sorted(range(new.rank), key=op.attributes["order"].index))
    elif op.kind == "slice":
        whole = _replace_slice(problem, source, new, op.attributes)
    elif op.kind == "take" and "axis" in op.attributes:  # A `select` by a number from a tensor.
        whole = _replace_selected(problem, source, new, op.operands[1], op.attributes["axis"])
    else:
        raise UnsupportedError(f"writing through a view made by {op.kind} is not supported")
    return replace_view(problem, base, source, whole.typed(source.shape, source.dtype))


def _replace_selected(problem: Problem, source: Value, new: Value, at: Value, axis: int) -> Value:
    extent, trailing = source.shape[axis], source.shape[axis + 1 :]
    places = problem.reshape(problem.add("iota", length=extent), [extent] + [1] * len(trailing))
    chosen = problem.apply("eq", places, problem.apply("remainder", at, extent))
    spread = problem.reshape(new, [*source.shape[:axis], 1, *trailing])
    return problem.apply("where", chosen, spread, source)


def _replace_slice(problem: Problem, source: Value, new: Value, where: dict[str, Any]) -> Value:
    axis, step = where["axis"] % source.rank, where.get("step", 1)
    extent, length, start = source.shape[axis], new.shape[axis], where.get("start", 0)
    start = torch.sym_max(start + extent, 0) if start < 0 else torch.sym_min(start, extent)
    if step == 1:
        before = problem.add("slice", source, axis=axis, end=start)
        after = problem.add("slice", source, axis=axis, start=start + length)
        return problem.add("cat", before, new, after, axis=axis)
    if length == 0:
        return source
    offsets = problem.add("iota", length=extent, start=-start)
    spread = problem.add("take", new, problem.apply("floor_div", offsets, step), axis=axis)
    within = problem.apply("clamp", offsets, 0, (length - 1) * step)
    on_step = problem.apply("sub", within, problem.apply("remainder", within, step))
    chosen = problem.apply("eq", offsets, on_step)
    chosen = problem.reshape(chosen, [extent] + [1] * (source.rank - axis - 1))
    return problem.apply("where", chosen, spread, source)


@translates("slice_scatter select_scatter")
def scatter_view(problem: Problem, call: Call) -> Any:
    if call.name == "select_scatter":
        view = _select(problem, call[0], call["dim"], call["index"])
    else:
        view = _slice(problem, call[0], call)
    return replace_view(problem, call[0], view, problem.convert(call["src"], call.dtype))


@translates("copy")
def copy(problem: Problem, call: Call) -> Any:
    return problem.broadcast(problem.convert(call["src"], call.dtype), call.shape)


@translates("empty empty_like new_empty empty_strided new_empty_strided")
@translates("zeros zeros_like new_zeros zero ones ones_like new_ones")
@translates("full full_like new_full fill scalar_tensor")
def fill(problem: Problem, call: Call) -> Any:
    value = call.get("fill_value", call.get("value", call.get("s", "ones" in call.name)))
    if call.dtype == torch.int64 and is_too_wide(value):
        value = problem.wide_integer(value)
    if isinstance(value, Value):
        return problem.broadcast(problem.convert(value, call.dtype), call.shape)
    value = int(value) if isinstance(value, bool) else value
    return problem.add("fill", shape=call.shape, value=value, dtype=call.dtype)


@translates("arange iota")
def arange(problem: Problem, call: Call) -> Any:
    start, step = (int(x) if isinstance(x, bool) else x for x in map(call.get, ("start", "step")))
    return problem.add("iota", length=call.shape[0], start=start, step=step, dtype=call.dtype)


@translates("rand rand_like randn randn_like")
def random(problem: Problem, call: Call) -> Any:
    numbers = call.draw("normal" if "randn" in call.name else "uniform", call.shape)
    return problem.convert(numbers, call.dtype)


@translates("randint randint_like")
def random_integers(problem: Problem, call: Call) -> Any:
    low = call.get("low", 0)
    if not isinstance(call["high"], int) or call["high"] - low > 2**32:
        raise UnsupportedError("its range must be a number of at most 2^32")
    # A draw has 24 bits.
    upper, lower = (
        problem.apply(
            "copy", problem.apply("mul", call.draw("uniform", call.shape), scale), dtype=torch.int64
        )
        for scale in (2**48, 2**24)
    )
    offsets = problem.apply("remainder", problem.apply("add", upper, lower), call["high"] - low)
    return problem.convert(
        problem.apply("add", offsets, low).typed(call.shape, torch.int64), call.dtype
    )


@translates("uniform normal")
def scaled_random(problem: Problem, call: Call) -> Any:
    if call.name == "uniform":
        shift, scale = call["from"], call["to"] - call["from"]
    else:
        shift, scale = call["mean"], call["std"]
    numbers = problem.apply("mul", call.draw(call.name, call.shape), scale)
    return problem.apply("add", numbers, shift, dtype=call.dtype)


@translates("bernoulli")
def bernoulli(problem: Problem, call: Call) -> Any:
    hits = problem.apply("lt", call.draw("uniform", call.shape), call.get("p", call[0]))
    return problem.apply("copy", hits, dtype=call.dtype)


def drop_out(problem: Problem, call: Call, source: Value, rate: float) -> list[Value]:
    """The result, and the mask of what was kept."""
    kept = problem.apply("ge", call.draw("uniform", source.shape), rate)
    scaled = problem.apply("mul", source, 1 / (1 - rate) if rate < 1 else 0)
    return [problem.apply("mul", scaled, kept).typed(source.shape, source.dtype), kept]


@translates("dropout native_dropout")
def dropout(problem: Problem, call: Call) -> Any:
    active = call.get("train", True) and call["p"] > 0
    results = drop_out(problem, call, call[0], call["p"]) if active else [call[0]]
    return results[0] if call.name == "dropout" else results


@translates("cat concat concatenate stack")
def cat(problem: Problem, call: Call) -> Any:
    axis, parts = call["dim"] % len(call.shape), call["tensors"]
    if call.name == "stack":
        parts = [problem.reshape(p, [*p.shape[:axis], 1, *p.shape[axis:]]) for p in parts]
    # PyTorch skips an empty vector among tensors of any rank.
    parts = [problem.convert(p, call.dtype) for p in parts if p.rank == len(call.shape)]
    return problem.add("cat", *parts, axis=axis)


@translates(f"pad constant_pad_nd {ranked('reflection_pad{}d replication_pad{}d')}")
def pad(problem: Problem, call: Call) -> Any:
    modes = {"reflection": "reflect", "replication": "replicate"}
    mode = call.get("mode", modes.get(call.name.split("_")[0], "constant"))
    before, after = call[1][-2::-2], call[1][::-2]
    result = call[0]
    if any(amount > 0 for amount in call[1]):
        result = problem.add(
            f"pad {mode}",
            result,
            before=[max(amount, 0) for amount in before],
            after=[max(amount, 0) for amount in after],
            value=call.get("value"),
        )
    for axis, first, last in zip(range(-len(before), 0), before, after, strict=True):
        if first < 0 or last < 0:
            if mode == "circular":
                raise UnsupportedError("negative circular padding is not supported")
            start = max(-first, 0)
            result = problem.add(
                "slice", result, axis=axis, start=start, end=start + call.shape[axis]
            )
    return result


@translates("flip")
def flip(problem: Problem, call: Call) -> Any:
    return problem.add("flip", call[0], axes=call["dims"]) if call[0].rank else call[0]


@translates("roll")
def roll(problem: Problem, call: Call) -> Any:
    result = call[0] if call["dims"] else problem.reshape(call[0], [math.prod(call.shape)])
    for shift, axis in zip(call["shifts"], call["dims"] or [0], strict=True):
        extent = result.shape[axis]
        cut = -shift % extent if extent != 0 else 0
        head = problem.add("slice", result, axis=axis, start=cut)
        tail = problem.add("slice", result, axis=axis, end=cut)
        result = problem.add("cat", head, tail, axis=axis).typed(result.shape, result.dtype)
    return problem.reshape(result, call.shape)


@translates("tril triu")
def triangle(problem: Problem, call: Call) -> Any:
    side = "lower" if call.name == "tril" else "upper"
    return problem.add(f"triangle {side}", call[0], diagonal=call["diagonal"])


@translates("embedding")
def embedding(problem: Problem, call: Call) -> Any:
    return problem.add("take", call["weight"], call["indices"])


@translates("index_select")
def index_select(problem: Problem, call: Call) -> Any:
    if call[0].rank == 0:
        return call[0]
    indices = problem.reshape(call["index"], [math.prod(call["index"].shape)])
    return problem.add("take", call[0], indices, axis=call["dim"])


@translates("gather")
def gather(problem: Problem, call: Call) -> Any:
    if 0 in (call[0].rank, call["index"].rank):
        flat = problem.reshape(call[0], [math.prod(call[0].shape)])
        return problem.add("take", flat, call["index"])
    indices = problem.convert(call["index"], torch.int64)
    return problem.add("gather", call[0], indices, axis=call["dim"])


@translates("index _unsafe_index")
def index(problem: Problem, call: Call) -> Any:
    """Several index tensors become one, into the dimensions that they index, flattened."""
    source, lists = call[0], call["indices"]
    axes = [axis for axis, indices in enumerate(lists) if indices is not None]
    if any(lists[axis].dtype in (torch.bool, torch.uint8) for axis in axes):
        raise UnsupportedError("indexing by a mask gives a shape that depends on data")
    if len(axes) == 1:
        return problem.add("take", source, lists[axes[0]], axis=axes[0])
    # As in NumPy, the picked dimensions come first unless the indexed ones are adjacent.
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = [axis for axis in range(source.rank) if axis not in axes]
    moved = problem.permute(source, others[:place] + axes + others[place:])
    shape = [source.shape[axis] for axis in others]
    shape.insert(place, math.prod(source.shape[axis] for axis in axes))
    offsets = None
    for axis in axes:
        extent = source.shape[axis]
        wrapped = problem.apply("remainder", lists[axis], extent, dtype=torch.int64)
        if offsets is not None:
            wrapped = problem.apply("add", problem.apply("mul", offsets, extent), wrapped)
        offsets = wrapped
    return problem.add("take", problem.reshape(moved, shape), offsets, axis=place)


def _scales(call: Call) -> Sequence[float] | None:
    scales = call.get("scale_factors") or [
        value for name, value in call.arguments.items() if name.startswith("scales")
    ]
    if not scales or not all(scales):
        return None
    # PyTorch copies a dimension whose extent stays, whatever its scale.
    extents = zip(scales, call[0].shape[2:], call.shape[2:], strict=True)
    return [1.0 if old == new else scale for scale, old, new in extents]


@translates(ranked("upsample_nearest{}d _upsample_nearest_exact{}d"))
@translates("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
def interpolate(problem: Problem, call: Call) -> Any:
    mode = "nearest_exact" if "exact" in call.name else "nearest"
    return problem.add(
        f"interpolate {'linear' if 'linear' in call.name else mode}",
        problem.convert(call[0], call.dtype),
        size=call.shape[2:],
        scales=_scales(call),
        align_corners=call.get("align_corners"),
    )
