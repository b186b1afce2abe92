"""ATen operators that neither kix nor PyTorch's decompositions have, written in PyTorch.

A problem's ops all gather: each element of a result says where it comes from. So scatters and sorts
compare every source with every place, which is quadratic along one dimension.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kix.importer.expressions import example_of
from kix.importer.problem import UnsupportedError
from kix.importer.recurrent import gru_step, lstm_step
from kix.importer.registry import COMPOSITES, Composite, ranked

_MOST_COMPARISONS = 2**33
_MOST_ROUNDS = 64


def _composes(names: str) -> Callable[[Composite], Composite]:
    def register(composite: Composite) -> Composite:
        COMPOSITES.update(dict.fromkeys(names.split(), composite))
        return composite

    return register


def _limit(*extents: Any) -> None:
    comparisons = math.prod(map(example_of, extents))
    if comparisons > _MOST_COMPARISONS:
        raise UnsupportedError(f"at this size it would take {comparisons:.1e} comparisons")


def _range(length: Any, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device)


def _extreme(dtype: torch.dtype, sign: int) -> Any:
    if dtype.is_floating_point or dtype == torch.bool:
        return sign * math.inf if dtype.is_floating_point else sign > 0
    return torch.iinfo(dtype).max if sign > 0 else torch.iinfo(dtype).min


def _scatter_last(
    base: Tensor, index: Tensor, source: Tensor, how: str | None, include_self: bool = True
) -> Tensor:
    """Along the last dimension, with `index` broadcast. Of plain writes, the last one stands."""
    if source.shape[-1] == 0 or base.numel() == 0:
        return base.clone()
    _limit(*(source if how else index).shape, base.shape[-1])
    hits = index[..., None, :] == _range(base.shape[-1], base)[:, None]
    if how is None:
        last = torch.where(hits, _range(index.shape[-1], base), -1).amax(-1)
        return torch.where(last < 0, base, source.gather(-1, last.clamp(min=0).expand(base.shape)))
    identity, fold, combine = {
        "prod": (1, torch.prod, torch.mul),
        "amax": (_extreme(base.dtype, -1), torch.amax, torch.maximum),
        "amin": (_extreme(base.dtype, 1), torch.amin, torch.minimum),
    }.get(how, (0, torch.sum, torch.add))
    result = fold(source[..., None, :].masked_fill(~hits, identity), -1).to(base.dtype)
    result = combine(result, base) if include_self else result
    if how == "mean":
        count = (hits.sum(-1) + int(include_self)).clamp(min=1)
        result = result / count if base.is_floating_point() else result // count
    return result if include_self else torch.where(hits.any(-1), result, base)


@_composes("scatter scatter_add scatter_reduce")
def scatter(name: str, base: Tensor, dim: int, index: Tensor, source: Any, *rest: Any) -> Tensor:
    if index.numel() == 0:
        return base.clone()
    if not isinstance(source, Tensor):
        source = base.new_full(index.shape, source)
    how = "sum" if name == "scatter_add" else rest[0] if rest else None
    how = "prod" if how == "multiply" else how
    whole, index, source = (torch.atleast_1d(x).movedim(dim, -1) for x in (base, index, source))
    source = source[tuple(slice(extent) for extent in index.shape)]
    missing = [n - m for n, m in zip(whole.shape[:-1], index.shape[:-1], strict=True)]
    if any(amount != 0 for amount in missing):
        amounts = [0, 0, *(n for amount in reversed(missing) for n in (0, amount))]
        index, source = functional.pad(index, amounts, value=-1), functional.pad(source, amounts)
    return _scatter_last(whole, index, source, how, *rest[1:]).movedim(-1, dim).reshape(base.shape)


@_composes("index_copy index_add index_fill index_reduce")
def write_slices(name: str, base: Tensor, dim: int, index: Tensor, source: Any, *rest: Any) -> Any:
    whole = torch.atleast_1d(base).movedim(dim, -1)
    index = index.reshape(-1) % whole.shape[-1]
    if name == "index_fill":
        hit = (_range(whole.shape[-1], base)[:, None] == index).any(-1)
        return whole.masked_fill(hit, source).movedim(-1, dim).reshape(base.shape)
    source = torch.atleast_1d(source).movedim(dim, -1)
    if name == "index_add":
        source, rest = source if rest[0] == 1 else source * rest[0], ("sum",)
    result = _scatter_last(whole, index, source, *rest or [None])
    return result.movedim(-1, dim).reshape(base.shape)


def _put_by_mask(base: Tensor, axis: int, mask: Tensor, values: Tensor) -> Tensor:
    trailing = base.dim() - axis - mask.dim()
    if axis == 0 and values.dim() > trailing and values.shape[-trailing - 1] != 1:
        rank = mask.flatten().cumsum(0).view(mask.shape) - 1
        values = values[rank.clamp(min=0)]
    elif values.dim() > trailing and math.prod(values.shape[: values.dim() - trailing]) != 1:
        raise UnsupportedError("these values cannot be written through a mask")
    return torch.where(mask.reshape(*mask.shape, *[1] * trailing), values, base)


@_composes("index_put _index_put_impl _unsafe_index_put")
def index_put(
    name: str, base: Tensor, lists: Sequence[Any], values: Tensor, adds: bool, *_: Any
) -> Tensor:
    axes = [axis for axis, indices in enumerate(lists) if indices is not None]
    values = values.to(base.dtype)
    if any(lists[axis].dtype in (torch.bool, torch.uint8) for axis in axes):
        if len(axes) > 1 or adds:
            raise UnsupportedError("a mask must be the only index, and cannot accumulate")
        return _put_by_mask(base, axes[0], lists[axes[0]].bool(), values)
    offsets = lists[axes[0]].long() % base.shape[axes[0]]
    for axis in axes[1:]:
        offsets = offsets * base.shape[axis] + lists[axis] % base.shape[axis]
    # As in NumPy, the picked dimensions come first unless the indexed ones are adjacent.
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = [extent for axis, extent in enumerate(base.shape) if axis not in axes]
    values = values[(0,) * max(values.dim() - len(others) - offsets.dim(), 0)]
    values = values.expand((*others[:place], *offsets.shape, *others[place:]))
    values = values.reshape(*others[:place], offsets.numel(), *others[place:]).movedim(place, -1)
    last = list(range(-len(axes), 0))
    moved = base.movedim(axes, last)
    how = "sum" if adds else None
    written = _scatter_last(moved.flatten(-len(axes)), offsets.reshape(-1), values, how)
    return written.reshape(moved.shape).movedim(last, axes)


@_composes(ranked("max_unpool{}d"))
def max_unpool(name: str, x: Tensor, indices: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    zeros = x.new_zeros(*x.shape[: -len(size)], math.prod(size))
    flat = [tensor.flatten(-len(size)) for tensor in (indices, x)]
    return _scatter_last(zeros, flat[0], flat[1], None).unflatten(-1, size)


def _leading_by_rounds(x: Tensor, count: int, descending: bool) -> Tensor:
    places, found = _range(x.shape[-1], x), []
    is_open = torch.ones_like(x, dtype=torch.bool)
    for _ in range(count):
        if descending:
            best = x.masked_fill(~is_open, _extreme(x.dtype, -1)).amax(-1, keepdim=True)
            matches = (x == best) | x.isnan()
        else:
            rest = x.masked_fill(~is_open | x.isnan(), _extreme(x.dtype, 1))
            matches = x == rest.amin(-1, keepdim=True)
        found.append((is_open * (1 + matches.int())).argmax(-1, keepdim=True))
        is_open = is_open & (places != found[-1])
    return torch.cat(found, -1)


def _leading_by_ranks(x: Tensor, count: Any, descending: bool) -> Tensor:
    _limit(*x.shape, x.shape[-1])
    places = _range(x.shape[-1], x)
    low, high = (x[..., None], x[..., None, :])[:: 1 if descending else -1]
    is_less = (low < high) | (high.isnan() & ~low.isnan())
    is_equal = (low == high) | (high.isnan() & low.isnan())
    ranks = (is_less | (is_equal & (places < places[:, None]))).sum(-1)
    return torch.where(ranks[..., None, :] == _range(count, x)[:, None], places, 0).sum(-1)


def _leading(x: Tensor, dim: int, count: Any, descending: bool) -> tuple[Tensor, Tensor]:
    """The first values of a stable sort, in which NaN is the largest, and their indices."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    rows = x.movedim(dim, -1)
    is_few = isinstance(count, int) and 0 < count <= _MOST_ROUNDS and rows.shape[-1] > 16 * count
    order = (_leading_by_rounds if is_few else _leading_by_ranks)(rows, count, descending)
    return rows.gather(-1, order).movedim(-1, dim), order.movedim(-1, dim)


@_composes("topk")
def topk(name: str, x: Tensor, count: int, dim: int, largest: bool, _: bool) -> Any:
    return _leading(x, dim, count, largest)


@_composes("sort")
def sort(name: str, x: Tensor, *options: Any) -> Any:
    dim, descending = options[-2:]
    return _leading(x, dim, x.shape[dim] if x.dim() else 1, descending)


@_composes("kthvalue")
def kthvalue(name: str, x: Tensor, rank: int, dim: int, keepdim: bool) -> Any:
    both = _leading(x, dim, rank, False)
    if x.dim() == 0:
        return both
    return [y.narrow(dim, rank - 1, 1) if keepdim else y.select(dim, rank - 1) for y in both]


@_composes("median")
def median(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return median(name, x.reshape(-1), 0)[0]
    values, places = kthvalue(name, x, (x.shape[dim] + 1) // 2 if x.dim() else 1, dim, keepdim)
    peaks, peak_places = x.max(dim, keepdim)
    has_nan = peaks.isnan()
    return torch.where(has_nan, peaks, values), torch.where(has_nan, peak_places, places)


@_composes("multinomial")
def multinomial(name: str, weights: Tensor, count: int, replacement: bool, _: Any) -> Tensor:
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if replacement:
        _limit(*weights.shape, count)
        weights = weights[..., None, :].expand(*weights.shape[:-1], count, -1)
    # Of waiting times that are exponential, each is the shortest in proportion to its rate.
    urgency = weights / -torch.log1p(-torch.rand_like(weights).clamp(min=2**-25))
    return urgency.argmax(-1) if replacement else urgency.topk(count).indices


@_composes("randperm")
def randperm(name: str, count: int, *options: Any) -> Tensor:
    dtype, _, device, _ = options[-4:]
    return torch.rand(count, device=device).argsort().to(dtype or torch.int64)


@_composes("histc")
def histogram(name: str, x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise UnsupportedError("its range must be given")
    _limit(x.numel(), bins)
    flat = x.flatten()
    places = ((flat - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == _range(bins, x)[:, None]) & (flat <= high)).sum(1).to(x.dtype)


@_composes("_grouped_mm")
def grouped_matmul(name: str, rows: Tensor, weights: Tensor, ends: Any, *options: Any) -> Tensor:
    """Multiplies every row by every group's weights, and keeps the product with its own."""
    bias, dtype = options
    if weights.dim() != 3 or bias is not None or dtype not in (None, rows.dtype):
        raise UnsupportedError("it needs a matrix for each group, no bias and the operands' dtype")
    if ends is None:
        return rows @ weights
    places = _range(rows.shape[0], rows)
    return (rows @ weights)[torch.searchsorted(ends, places, right=True), places]


@_composes("fill_diagonal")
def fill_diagonal(name: str, x: Tensor, value: Any, wraps: bool) -> Tensor:
    if x.dim() != 2 or wraps:
        raise UnsupportedError("only the plain diagonal of a matrix can be filled")
    return x.masked_fill(_range(x.shape[0], x)[:, None] == _range(x.shape[1], x), value)


@_composes("embedding_renorm")
def renormalize_rows(name: str, table: Tensor, indices: Tensor, most: float, p: float) -> Tensor:
    _limit(table.shape[0], indices.numel())
    is_used = (_range(table.shape[0], table)[:, None] == indices.flatten()).any(1, keepdim=True)
    norms = torch.linalg.vector_norm(table, p, 1, keepdim=True)
    return torch.where(is_used & (norms > most), table * (most / (norms + 1e-7)), table)


@_composes("searchsorted")
def searchsorted(name: str, edges: Tensor, x: Any, *options: Any) -> Tensor:
    as_int32, right, side, sorter = options
    edges = edges if sorter is None else edges.gather(-1, sorter)
    x = x[..., None] if isinstance(x, Tensor) else x
    edges = edges if edges.dim() == 1 else edges[..., None, :]
    passed = ~(edges > x) if right or side == "right" else ~(edges >= x)
    return passed.sum(-1, dtype=torch.int32 if as_int32 else torch.int64)


@_composes("bucketize")
def bucketize(name: str, x: Any, edges: Tensor, as_int32: bool, right: bool) -> Tensor:
    return searchsorted(name, edges, x, as_int32, right, None, None)


@_composes("logcumsumexp _logcumsumexp")
def logcumsumexp(name: str, x: Tensor, dim: int) -> Tensor:
    rows = torch.atleast_1d(x).movedim(dim, -1)
    _limit(*rows.shape, rows.shape[-1])
    places = _range(rows.shape[-1], x)
    earlier = torch.where(places <= places[:, None], rows[..., None, :], -math.inf)
    return earlier.logsumexp(-1).movedim(-1, dim).reshape(x.shape)


@_composes(ranked("max_pool{}d_with_indices"))
def max_pool_with_indices(name: str, x: Tensor, *options: Any) -> Any:
    rank = int(name[len("max_pool")])
    peaks = getattr(torch, name.removesuffix("_with_indices"))(x, *options)

    def find() -> Tensor:
        lists = options[0], options[1] or options[0], options[2], options[3]
        per_axis = [[n] * rank if isinstance(n, int) else list(n) * (rank // len(n)) for n in lists]
        beyond = math.prod(x.shape[-rank:])
        values, places = x, _range(beyond, x).view(x.shape[-rank:])
        for axis, (window, stride, padding, dilation) in enumerate(zip(*per_axis, strict=True)):
            # Each axis that is done has put its window at the end.
            span, count = (window - 1) * dilation + 1, peaks.shape[axis - rank]
            after = (count - 1) * stride + span - padding - x.shape[axis - rank]
            amounts = [0, 0] * (rank - 1) + [padding, after]
            values, places = (
                functional.pad(y, amounts, value=fill).unfold(-rank, span, stride)[..., ::dilation]
                for y, fill in ((values, 0), (places, beyond))
            )
        matches = (values == peaks[(..., *[None] * rank)]) | values.isnan()
        return torch.where(matches, places, beyond).amin(list(range(-rank, 0)))

    return peaks, find


@_composes("col2im")
def fold(name: str, x: Tensor, size: Sequence[int], *options: Sequence[int]) -> Tensor:
    axes = list(zip(size, *options, strict=True))
    counts = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in axes]
    x = x.reshape(*x.shape[:-2], -1, *options[0], *counts).transpose(-3, -2)
    for axis, position in ((1, -3), (0, -2)):
        (extent, window, dilation, padding, stride), count = axes[axis], counts[axis]
        taps = _range(window, x)[:, None]
        start = _range(extent, x) + padding - taps * dilation
        exists = (start % stride == 0) & (start >= 0) & (start // stride < count)
        picked = x.flatten(-2)[..., torch.where(exists, taps * count + start // stride, 0)]
        x = torch.where(exists, picked, 0).sum(-2).movedim(-1, position)
    return x


def _cubic(distance: Tensor) -> Tensor:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


@_composes("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def antialiased(name: str, x: Tensor, size: Any, align_corners: bool, *scales: Any) -> Any:
    if len(scales) == 1:  # The overload with a list of scales becomes the other one.
        factors = scales[0] or (None, None)
        size = size or [int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
        scales = tuple(factors)
    result = x.to(torch.promote_types(x.dtype, torch.float32))
    for old, new, scale in zip(x.shape[2:], size, scales, strict=True):
        ratio = 1 / scale if scale and old != new else old / new
        if align_corners:
            ratio = (old - 1) / (new - 1) if new > 1 else 0
        centres = (_range(new, x).to(result.dtype) + 0.5) * ratio
        distance = (_range(old, x)[:, None] + 0.5 - centres).abs() / max(ratio, 1)
        weights = _cubic(distance) if "cubic" in name else (1 - distance).clamp(min=0)
        result = result.mT @ (weights / weights.sum(0))
    return result.to(x.dtype)


def reduce_bags(rows: Tensor, belongs: Tensor, mode: str) -> Tensor:
    """Combines `rows[bag, j]` over the j that belong to each bag. An empty bag gives zeros."""
    outside = ~belongs[..., None]
    if mode == "max":
        return rows.masked_fill(outside, -math.inf).amax(1).masked_fill(outside.all(1), 0)
    total = rows.masked_fill(outside, 0).sum(1)
    return total if mode == "sum" else total / belongs.sum(1, keepdim=True).clamp(min=1)


@_composes("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(name: str, table: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> Any:
    _, mode, _, factors, has_last_offset = options[:5]
    padding = options[5] if len(options) > 5 else None
    _limit(offsets.shape[0], indices.shape[0], table.shape[1])
    ends = offsets if has_last_offset else functional.pad(offsets, (0, 1), value=2**31 - 1)
    places = _range(indices.shape[0], indices)
    belongs = (ends[:-1, None] <= places) & (places < ends[1:, None])
    if padding is not None and (name == "embedding_bag" or padding >= 0):
        belongs = belongs & (indices != padding % table.shape[0])
    rows = table[indices] if factors is None else table[indices] * factors[:, None]
    return [reduce_bags(rows[None], belongs, ("sum", "mean", "max")[mode])]


@_composes("matmul mm bmm mv dot")
def integer_matmul(name: str, left: Tensor, right: Tensor) -> Tensor:
    if right.dim() == 1:
        return (left * right).sum(-1, dtype=left.dtype)
    columns = right if left.dim() == 1 else right[..., None, :, :]
    return (left[..., None] * columns).sum(-2, dtype=left.dtype)


@_composes("__lshift__ bitwise_left_shift __rshift__ bitwise_right_shift")
def shift(name: str, x: Any, bits: Any) -> Tensor:
    dtype = torch.result_type(x, bits)
    x, bits = (y.long() if isinstance(y, Tensor) else y for y in (x, bits))
    # In two steps, as 2 ** 63 is no i64.
    first, second = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    is_left = name in ("__lshift__", "bitwise_left_shift")
    return (x * first * second if is_left else x // first // second).to(dtype)


@_composes("_cdist_forward")
def distances(name: str, first: Tensor, second: Tensor, p: float, _: Any) -> Tensor:
    return torch.linalg.vector_norm(first[..., None, :] - second[..., None, :, :], p, -1)


@_composes("_trilinear")
def trilinear(name: str, *arguments: Any) -> Tensor:
    factors, added, summed = list(arguments[:3]), arguments[3:6], arguments[6]
    rank = factors[0].dim() + len(added[0])
    terms = [[d for d in range(rank) if d not in missing] for missing in added]
    kept = [d for d in range(rank) if d not in summed]
    return torch.einsum(*(x for pair in zip(factors, terms, strict=True) for x in pair), kept)


@_composes("addbmm")
def addbmm(name: str, addend: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Any:
    rows, columns = left.transpose(0, 1).flatten(1), right.flatten(0, 1)
    return torch.addmm(addend, rows, columns, beta=beta, alpha=alpha)


@_composes("masked_scatter")
def masked_scatter(name: str, base: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    base, mask = torch.broadcast_tensors(base, mask)
    if source.numel() == 0:
        return base.clone()
    rank = mask.reshape(-1).cumsum(0).view(mask.shape) - 1
    return torch.where(mask, source.reshape(-1)[rank.clamp(min=0)], base)


@_composes("fmax fmin")
def extreme_of_numbers(name: str, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan() | (x >= y if name == "fmax" else x <= y), x, y)


@_composes("hypot")
def hypot(name: str, x: Tensor, y: Tensor) -> Tensor:
    dtype = torch.result_type(x, y)
    x, y = (leg.to(torch.promote_types(dtype, torch.float32)).abs() for leg in (x, y))
    long, short = torch.maximum(x, y), torch.minimum(x, y)
    length = torch.where(short == 0, long, long * (1 + (short / long) ** 2).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length).to(dtype)


@_composes("signbit")
def signbit(name: str, x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@_composes("rrelu")
def rrelu(name: str, x: Tensor, low: float, high: float, training: bool, _: Any) -> Tensor:
    slope = low + (high - low) * (torch.rand_like(x) if training else 0.5)
    return torch.where(x >= 0, x, x * slope)


@_composes("_thnn_fused_lstm_cell _thnn_fused_gru_cell")
def fused_cell(name: str, of_input: Tensor, of_state: Tensor, state: Tensor, *biases: Any) -> Any:
    if biases[0] is not None:
        of_input, of_state = of_input + biases[0], of_state + biases[1]
    if "lstm" in name:
        return lstm_step(of_input + of_state, state)
    return [gru_step(of_input, of_state, state)]
