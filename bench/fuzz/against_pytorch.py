"""Checks kix's reference against PyTorch in float64.

    kix-fuzz --count 2000 --export DIR && python bench/fuzz/against_pytorch.py DIR

Each op runs as the PyTorch call that it is named after.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

Tensor = torch.Tensor
Attributes = SimpleNamespace

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "bool": torch.bool,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
}

ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "copy": lambda x: x,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "log_sigmoid": F.logsigmoid,
    "floor_div": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "trunc_div": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "leaky_relu": lambda x, slope: F.leaky_relu(x, slope.item()),
    "elu": lambda x, *rest: torch.ops.aten.elu(x, *(number.item() for number in rest)),
    "softplus": lambda x, beta, threshold: F.softplus(x, beta.item(), threshold.item()),
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "not": torch.bitwise_not,
}


def widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def data(values: Any, dtype: str) -> Tensor:
    """Numbers in a problem are rounded to their type, as its inputs are."""
    return widened(torch.as_tensor(values, dtype=torch.float64).to(DTYPES[dtype]))


def elementwise(a: Attributes, *operands: Tensor | None) -> Tensor:
    dtype = "f32" if a.dtype in ("f16", "bf16") else a.dtype
    arguments = [
        data(number, dtype) if tensor is None else tensor.to(data(0, dtype).dtype)
        for tensor, number in zip(operands, a.scalars, strict=True)
    ]
    if a.fn == "where":
        arguments[0] = arguments[0].bool()
    function = ELEMENTWISE.get(a.fn) or getattr(torch, a.fn, None) or getattr(F, a.fn)
    return function(*arguments)


def random(a: Attributes, seed: Tensor) -> Tensor:
    """PyTorch has no such generator, so this follows the op's description."""

    def mix(z: int) -> int:
        z %= 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    key = mix(mix(int(seed)) + a.stream)
    bits = [mix(key + (i + 1) * 0x9E3779B97F4A7C15) for i in range(math.prod(a.shape))]
    u = data([b >> 40 for b in bits], "f64") / 2**24
    v = data([b % 2**24 for b in bits], "f64") / 2**24
    normal = torch.sqrt(-2 * torch.log(1 - u)) * torch.cos(2 * math.pi * v)
    return data(u if a.fn == "uniform" else normal, "f32").reshape(a.shape)


def pad(a: Attributes, x: Tensor) -> Tensor:
    for axis, amounts in enumerate(zip(a.before, a.after, strict=True)):
        if any(amounts):
            rows = x.movedim(axis, -1)
            flat = rows.reshape(math.prod(rows.shape[:-1]), 1, rows.shape[-1])
            flat = F.pad(flat, amounts, a.fn, a.value if a.fn == "constant" else None)
            x = flat.reshape(*rows.shape[:-1], flat.shape[-1]).movedim(-1, axis)
    return x


def interpolate(a: Attributes, x: Tensor) -> Tensor:
    linear = ("linear", "bilinear", "trilinear")[len(a.size) - 1]
    mode = linear if a.fn == "linear" else a.fn.replace("_", "-")
    target = {"scale_factor": a.scales} if hasattr(a, "scales") else {"size": a.size}
    corners = a.align_corners if a.fn == "linear" else None
    if a.fn != "linear":  # Positions are worked out in the tensor's type, and kix's are f32.
        positions = torch.arange(x.numel(), dtype=torch.float32).reshape(x.shape)
        return x.flatten()[F.interpolate(positions, mode=mode, **target).long()]
    return F.interpolate(x, mode=mode, align_corners=corners, **target)


def spatial(name: str, x: Tensor) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(F, f"{name}{x.dim() - 2}d")
    return function


def attention(a: Attributes, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=a.causal, scale=a.scale, enable_gqa=True
        )


def rnn(a: Attributes, x: Tensor, hidden: Tensor, cell: Tensor | None, *weights: Tensor) -> Any:
    function = getattr(torch, a.fn if a.fn in ("gru", "lstm") else f"rnn_{a.fn}")
    layers = len(hidden) // (2 if a.bidirectional else 1)
    state = hidden if cell is None else (hidden, cell)
    return function(x, state, weights, a.bias, layers, 0.0, True, a.bidirectional, a.batch_first)


def reduction(a: Attributes, x: Tensor) -> Tensor:
    kept = [d for d in range(x.dim()) if d not in a.axes]
    rows = x.permute(kept + a.axes).flatten(len(kept))
    if a.fn == "norm":
        result = torch.linalg.vector_norm(rows, a.p, -1)
    elif a.fn in ("var", "std"):
        result = getattr(torch, a.fn)(rows, -1, correction=a.correction)
    else:
        result = getattr(torch, "a" + a.fn if a.fn in ("max", "min") else a.fn)(rows, -1)
    ones = [1 if d in a.axes else size for d, size in enumerate(x.shape)]
    return torch.reshape(result, ones if a.keepdim else result.shape)


def cumulative(a: Attributes, x: Tensor) -> Any:
    result = getattr(torch, "cum" + a.fn)(x, a.axis)
    return result.values if a.fn in ("max", "min") else result


def pool(a: Attributes, x: Tensor) -> Tensor:
    if a.fn == "max":
        return spatial("max_pool", x)(x, a.window, a.stride, a.padding, a.dilation, a.ceil_mode)
    # Only the 2D and 3D pools take a divisor.
    window, stride, padding = [1, *a.window], [1, *a.stride], [0, *a.padding]
    settings = (a.ceil_mode, a.count_include_pad, a.divisor or None)
    if x.dim() == 3:
        return F.avg_pool2d(x.unsqueeze(2), window, stride, padding, *settings).squeeze(2)
    return spatial("avg_pool", x)(x, a.window, a.stride, a.padding, *settings)


def batch_norm(a: Attributes, x: Tensor, weight: Any, bias: Any, *running: Any) -> Any:
    mean, variance = (None if r is None else r.clone() for r in running)
    y = F.batch_norm(x, mean, variance, weight, bias, a.training, a.momentum, a.eps)
    return (y, mean, variance) if a.training and mean is not None else y


def layer_norm(a: Attributes, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if not a.rms:
        return F.layer_norm(x, x.shape[a.axis :], weight, bias, a.eps)
    return F.rms_norm(x, list(x.shape[a.axis :]), weight, a.eps) + (0 if bias is None else bias)


OPS: dict[str, Callable[..., Any]] = {
    "fill": lambda a: data(a.value, a.dtype).expand(a.shape),
    "iota": lambda a: data([a.start + i * a.step for i in range(a.length)], a.dtype),
    "literal": lambda a: data(a.values, a.dtype).reshape(a.shape),
    "reshape": lambda a, x: x.reshape(a.shape),
    "permute": lambda a, x: x.permute(a.order),
    "slice": lambda a, x: torch.ops.aten.slice(x, a.axis, a.start, a.end, a.step),
    "broadcast": lambda a, x: x.expand(a.shape),
    "unfold": lambda a, x: x.unfold(a.axis, a.size, a.step),
    "cat": lambda a, *parts: torch.cat(parts, a.axis),
    "flip": lambda a, x: x.flip(a.axes),
    "triangle": lambda a, x: x.tril(a.diagonal) if a.fn == "lower" else x.triu(a.diagonal),
    "take": lambda a, x, indices: x[(slice(None),) * a.axis + (indices.long(),)],
    "gather": lambda a, x, indices: x.gather(a.axis, indices.long() % x.shape[a.axis]),
    "matmul": lambda a, x, y: x @ y,
    "linear": lambda a, *operands: F.linear(*operands),
    "conv": lambda a, x, *rest: spatial("conv", x)(
        x, *rest, a.stride, a.padding, a.dilation, a.groups
    ),
    "conv_transpose": lambda a, x, *rest: spatial("conv_transpose", x)(
        x, *rest, a.stride, a.padding, a.output_padding, a.groups, a.dilation
    ),
    "adaptive_pool": lambda a, x: spatial(f"adaptive_{a.fn}_pool", x)(x, a.size),
    "softmax": lambda a, x: x.log_softmax(a.axis) if a.log else x.softmax(a.axis),
    "group_norm": lambda a, x, *affine: F.group_norm(x, a.groups, *affine, a.eps),
    **{
        function.__name__: function
        for function in (elementwise, random, pad, interpolate, attention, rnn, reduction)
    },
    **{function.__name__: function for function in (cumulative, pool, batch_norm, layer_norm)},
}


def read(file: Path, dtype: torch.dtype, shape: list[int]) -> Tensor:
    raw = bytearray(file.read_bytes())
    flat = torch.frombuffer(raw, dtype=dtype) if raw else torch.zeros(0, dtype=dtype)
    return widened(flat.reshape(shape))


def differs(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    return ours.shape != theirs.shape or not torch.allclose(
        ours.double(), theirs.double(), tolerance, tolerance, equal_nan=True
    )


def check(folder: Path, seen: Counter[str]) -> str:
    graph = json.loads(
        (folder / "graph.json").read_text(),
        object_hook=lambda entry: float(entry["real"]) if "real" in entry else entry,
    )
    types = [(DTYPES[t["dtype"]], t["shape"]) for t in graph["tensors"]]
    values: dict[int, Tensor] = {
        port["tensor"]: read(folder / f"{port['name']}.before.bin", *types[port["tensor"]])
        for port in graph["ports"]
        if port["role"] != "output"
    }
    for op in graph["ops"]:
        operands = [values.get(operand) for operand in op["operands"]]
        try:
            results = OPS[op["kind"]](SimpleNamespace(**op["attributes"]), *operands)
        except (RuntimeError, ValueError):  # kix takes some empty or overhanging shapes.
            return "refused by PyTorch"
        listed = [results] if isinstance(results, Tensor) else results
        values.update(zip(op["results"], listed, strict=True))
    # kix places linear samples in f32 whatever the tensor's type.
    tolerance = 1e-3 if any(op["kind"] == "interpolate" for op in graph["ops"]) else 1e-9
    for port in graph["ports"]:
        tensor = port["tensor"] if port["role"] == "output" else port.get("updated")
        if tensor is not None:
            dtype, shape = types[tensor]
            stored = torch.float64 if dtype.is_floating_point else dtype
            ours = read(folder / f"{port['name']}.after.bin", stored, shape)
            if differs(ours, values[tensor], tolerance):
                print(f"{folder}: {port['name']} differs:", *(op["kind"] for op in graph["ops"]))
                return "different"
    seen.update(f"{op['kind']} {op['attributes'].get('fn', '')}" for op in graph["ops"])
    return "equal"


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        print(__doc__, file=sys.stderr)
        return 2
    torch.set_num_threads(1)
    seen: Counter[str] = Counter()
    verdicts = Counter(check(folder, seen) for folder in sorted(Path(sys.argv[1]).iterdir()))
    print(dict(verdicts), f"over {len(seen)} ops and functions")
    return 1 if verdicts["different"] or not verdicts["equal"] else 0


if __name__ == "__main__":
    sys.exit(main())
