"""ATen operators on complex tensors, written in PyTorch on their real and imaginary parts.

A Fourier transform is a product with the matrix of its roots of unity, so it is quadratic along
each of its dimensions.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from kix.importer.problem import UnsupportedError

_LONGEST_TRANSFORM = 2**15


class Parts(NamedTuple):
    real: Any
    imag: Any


# Takes the operator and then its arguments, with Parts for each complex tensor. It gives Parts or a
# real tensor, or a list of them.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}


def _rule(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        COMPLEX_RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def parts_of(x: Any) -> Parts:
    if isinstance(x, Parts):
        return x
    return Parts(x, torch.zeros_like(x)) if isinstance(x, Tensor) else Parts(x.real, x.imag)


def real_tensors(found: Any, examples: Sequence[Tensor]) -> list[Tensor]:
    """What a rule gave, as one real tensor or two for each of the operator's results."""
    tensors = []
    for x, example in zip(found if type(found) is list else [found], examples, strict=True):
        own = parts_of(x) if example.is_complex() else [x.real if isinstance(x, Parts) else x]
        dtype = example.dtype.to_real() if example.is_complex() else example.dtype
        tensors += [part.to(dtype).expand(example.shape) for part in own]
    return tensors


def _is_complex(x: Any) -> bool:
    return isinstance(x, Parts | complex)


def _on_each_part(function: Any, *args: Any, **kwargs: Any) -> Parts:
    def part(which: int) -> Any:
        def pick(x: Any) -> Any:
            if isinstance(x, torch.dtype):
                return x.to_real() if x.is_complex else x
            return parts_of(x)[which] if _is_complex(x) else x

        own_args, own_kwargs = tree_map(pick, (args, kwargs), is_leaf=_is_complex)
        return function(*own_args, **own_kwargs)

    return Parts(part(0), part(1))


@_rule("alias detach clone lift_fresh lift_fresh_copy resolve_conj resolve_neg neg")
@_rule("squeeze unsqueeze permute transpose t expand slice select diagonal unfold")
@_rule("flip roll repeat tril triu index index_select gather embedding sum mean cumsum")
@_rule("zeros zeros_like new_zeros empty empty_like new_empty empty_strided zero")
def _linear(op: Any, *args: Any, **kwargs: Any) -> Parts:
    return _on_each_part(op, *args, **kwargs)


@_rule("view _unsafe_view")
def _view(op: Any, z: Any, shape: Any) -> Parts:
    if isinstance(shape, torch.dtype):
        raise UnsupportedError("viewing the bits of one dtype as another is not supported")
    return _on_each_part(torch.reshape, z, shape)


@_rule("split split_with_sizes unbind")
def _split(op: Any, *args: Any, **kwargs: Any) -> list[Parts]:
    return list(map(Parts, *_on_each_part(op, *args, **kwargs)))


@_rule("cat stack")
def _join(op: Any, tensors: Sequence[Any], dim: int = 0) -> Parts:
    return _on_each_part(op, list(map(parts_of, tensors)), dim)


@_rule("ones ones_like new_ones")
def _ones(op: Any, *args: Any, **kwargs: Any) -> Parts:
    return parts_of(_on_each_part(op, *args, **kwargs).real)


@_rule("full full_like new_full fill scalar_tensor masked_fill")
def _fill(op: Any, *args: Any, **kwargs: Any) -> Parts:
    return _on_each_part(op, *args[:-1], parts_of(args[-1]), **kwargs)


@_rule("constant_pad_nd")
def _pad(op: Any, z: Parts, amounts: Sequence[int], value: Any = 0) -> Parts:
    return _on_each_part(op, z, amounts, parts_of(value))


@_rule("where")
def _where(op: Any, condition: Tensor, first: Any, second: Any) -> Parts:
    return _on_each_part(torch.where, condition, parts_of(first), parts_of(second))


@_rule("index_put")
def _put(op: Any, z: Parts, lists: Any, values: Any, adds: bool = False) -> Parts:
    return _on_each_part(torch.ops.aten.index_put, z, lists, parts_of(values), adds)


@_rule("_to_copy")
def _convert(op: Any, x: Any, dtype: Any = None, **_: Any) -> Any:
    if dtype == torch.bool:
        return (x.real != 0) | (x.imag != 0)
    return x


@_rule("copy")
def _copy(op: Any, to: Any, source: Any, *_: Any) -> Parts:
    return _on_each_part(torch.Tensor.expand_as, parts_of(source), parts_of(to))


@_rule("add sub rsub")
def _add(op: Any, first: Any, second: Any, alpha: Any = 1) -> Parts:
    name = op._schema.name.partition("::")[2].removesuffix("_")
    first, second = (second, first) if name == "rsub" else (first, second)
    (a, b), (c, d) = parts_of(first), parts_of(second)
    c, d = (c, d) if alpha == 1 else _product(None, Parts(c, d), alpha)
    return Parts(a + c, b + d) if name == "add" else Parts(a - c, b - d)


def _bilinear(multiply: Any, first: Any, second: Any) -> Parts:
    if not (_is_complex(first) and _is_complex(second)):
        return _on_each_part(multiply, first, second)
    (a, b), (c, d) = parts_of(first), parts_of(second)
    return Parts(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


@_rule("mul")
def _product(op: Any, first: Any, second: Any) -> Parts:
    return _bilinear(torch.mul, first, second)


@_rule("matmul mm bmm mv dot")
def _matrix_product(op: Any, first: Parts, second: Parts) -> Parts:
    return _bilinear(torch.matmul, first, second)


@_rule("reciprocal")
def _reciprocal(op: Any, z: Any) -> Parts:
    if isinstance(z, complex):
        return parts_of(1 / z)
    size = torch.hypot(*z)
    return Parts(z.real / size / size, -z.imag / size / size)


@_rule("div")
def _quotient(op: Any, first: Any, second: Any, rounding_mode: None = None) -> Parts:
    if _is_complex(second):
        return _product(None, first, _reciprocal(None, second))
    return _on_each_part(torch.div, first, second)


@_rule("pow")
def _power(op: Any, z: Any, exponent: Any) -> Parts:
    if not isinstance(z, Parts) or not isinstance(exponent, int | float):
        raise UnsupportedError("a complex power needs a real number as its exponent")
    return _polar(None, torch.hypot(*z) ** exponent, _angle(None, z) * exponent)


@_rule("polar")
def _polar(op: Any, size: Tensor, angle: Tensor) -> Parts:
    return Parts(size * angle.cos(), size * angle.sin())


@_rule("angle")
def _angle(op: Any, z: Parts) -> Tensor:
    # Adding 0 turns -0 into 0, which a transform of real numbers gives in either sign.
    return torch.atan2(z.imag + 0, z.real)


COMPLEX_RULES |= {
    "view_as_complex": lambda op, x: Parts(x[..., 0], x[..., 1]),
    "view_as_real": lambda op, z: torch.stack(z, -1),
    "complex": lambda op, real, imag: Parts(*torch.broadcast_tensors(real, imag)),
    "real": lambda op, z: z.real,
    "imag": lambda op, z: z.imag,
    "abs": lambda op, z: torch.hypot(*z),
    "exp": lambda op, z: _polar(None, z.real.exp(), z.imag),
    "log": lambda op, z: Parts(torch.hypot(*z).log(), _angle(None, z)),
    "sqrt": lambda op, z: _power(None, z, 0.5),
    "_conj": lambda op, z: Parts(z.real, -z.imag),
    "_conj_physical": lambda op, z: Parts(z.real, -z.imag),
}


def _roots(like: Tensor, rows: int, columns: int, length: int, sign: int) -> Parts:
    if max(rows, columns) > _LONGEST_TRANSFORM:
        raise UnsupportedError(f"a Fourier transform may have at most {_LONGEST_TRANSFORM} points")
    steps = partial(torch.arange, dtype=torch.int32, device=like.device)
    # Reduced as integers, so that a long transform's angles are as exact as a short one's.
    turns = (steps(rows)[:, None] * steps(columns) + length // 2) % length - length // 2
    angles = turns.to(like.dtype) * (sign * 2 * math.pi / length)
    return Parts(angles.cos(), torch.where(2 * turns == -length, 0, angles.sin()))


def _transformed(x: Any, dim: int, count: int | None, sign: int) -> Parts:
    """The first `count` frequencies along one dimension, or all."""
    like = x.real if isinstance(x, Parts) else x
    length = like.shape[dim]
    roots = _roots(like, length, count or length, length, sign)
    return _bilinear(lambda rows, by: (rows.movedim(dim, -1) @ by).movedim(-1, dim), x, roots)


def _normalized(x: Any, lengths: Sequence[int], normalization: int) -> Any:
    """PyTorch's 0, 1 and 2 divide by 1, the root of the number of points, and that number."""
    scale = math.prod(lengths) ** (-normalization / 2)
    return x if not normalization else _product(None, x, scale) if _is_complex(x) else x * scale


@_rule("_fft_c2c")
def _complex_transform(op: Any, z: Any, dims: Any, normalization: int, forward: bool) -> Any:
    for dim in dims:
        z = _transformed(z, dim, None, -1 if forward else 1)
    return _normalized(z, [z.real.shape[dim] for dim in dims], normalization)


@_rule("_fft_r2c")
def _real_transform(op: Any, x: Tensor, dims: Any, normalization: int, onesided: bool) -> Any:
    z = _transformed(x, dims[-1], x.shape[dims[-1]] // 2 + 1 if onesided else None, -1)
    z = _complex_transform(None, z, dims[:-1], 0, True)
    return _normalized(z, [x.shape[dim] for dim in dims], normalization)


@_rule("_fft_c2r")
def _inverse_real_transform(op: Any, z: Any, dims: Any, normalization: int, length: int) -> Any:
    z, count = _complex_transform(None, z, dims[:-1], 0, False), length // 2 + 1
    real, imag = (part.movedim(dims[-1], -1)[..., :count] for part in z)
    cosines, sines = _roots(real, count, length, length, 1)
    # Each frequency stands for its mirror image too, unless it is its own.
    is_own = 2 * torch.arange(count, device=real.device)[:, None] % length == 0
    x = real @ torch.where(is_own, cosines, 2 * cosines) - imag @ (2 * sines)
    x = x.movedim(-1, dims[-1])
    return _normalized(x, [x.shape[dim] for dim in dims], normalization)
