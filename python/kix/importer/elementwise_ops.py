"""ATen operators that work element by element."""

import math
from functools import partial
from typing import Any

import torch

from kix.importer.problem import Problem, Value
from kix.importer.registry import Call, translates

_UNARY = """neg abs sign floor ceil trunc round exp exp2 expm1 log log2 log1p sqrt rsqrt reciprocal
    sin cos tan atan tanh erf sigmoid relu silu mish hardsigmoid hardswish log_sigmoid"""
_BINARY = "mul pow atan2 remainder fmod maximum minimum leaky_relu"
_RENAMED = {
    "multiply": "mul",
    "floor_divide": "floor_div",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "_prelu_kernel": "leaky_relu",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "__and__": "and",
    "__or__": "or",
    "__xor__": "xor",
}
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _apply(problem: Problem, call: Call, function: str, *arguments: Any) -> Value:
    """Computes in the result's type, and names that only if it is not plain from the arguments."""
    tensors = [x for x in arguments[function == "where" :] if isinstance(x, Value)]
    if not any(isinstance(x, Value) for x in arguments):
        first = problem.add("fill", shape=[], value=arguments[0], dtype=call.dtype)
        arguments = (first, *arguments[1:])
    is_plain = bool(tensors) and all(x.type and x.dtype == call.dtype for x in tensors)
    named = None if is_plain and call.dtype.is_floating_point else call.dtype
    return problem.apply(function, *arguments, dtype=named)


@translates(f"{_UNARY} sgn")
def unary(problem: Problem, call: Call) -> Any:
    function = "sign" if call.name == "sgn" else call.name
    return NotImplemented if call.get("decimals") else _apply(problem, call, function, call[0])


def _other_leg(f: Any, x: Value) -> Value:
    return f("sqrt", f("mul", f("sub", 1, x), f("add", 1, x)))


def _asinh(f: Any, x: Value) -> Value:
    # sqrt(1 + x^2) - 1 is x * tan(atan(x) / 2), which neither cancels nor overflows.
    size = f("abs", x)
    half_tangent = f("tan", f("mul", f("atan", size), 0.5))
    return f("mul", f("sign", x), f("log1p", f("add", size, f("mul", size, half_tangent))))


def _acosh(f: Any, x: Value) -> Value:
    above = f("sub", x, 1)
    return f("log1p", f("add", above, f("mul", f("sqrt", above), f("sqrt", f("add", x, 1)))))


def _erfc(f: Any, x: Value) -> Value:
    # From 1.5 on, 1 - erf(x) has lost its digits, and Laplace's continued fraction converges.
    fraction = x
    for term in range(20, 0, -1):
        fraction = f("add", x, f("div", term / 2, fraction))
    tail = f("div", f("exp", f("neg", f("mul", x, x))), f("mul", fraction, math.sqrt(math.pi)))
    is_in_tail = f("maximum", f("sign", f("sub", x, 1.5)), 0)
    return f("where", f("copy", is_in_tail, dtype=torch.bool), tail, f("sub", 1, f("erf", x)))


# Rare functions that PyTorch does not decompose, in terms of `f(name, *arguments)`.
_FORMULAS: dict[str, Any] = {
    "sinh": lambda f, x: f("mul", f("sub", f("expm1", x), f("expm1", f("neg", x))), 0.5),
    "cosh": lambda f, x: f("mul", f("add", f("exp", x), f("exp", f("neg", x))), 0.5),
    "asin": lambda f, x: f("atan2", x, _other_leg(f, x)),
    "acos": lambda f, x: f("atan2", _other_leg(f, x), x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda f, x: f("mul", f("sub", f("log1p", x), f("log1p", f("neg", x))), 0.5),
    "erfc": _erfc,
    "log10": lambda f, x: f("mul", f("log", x), math.log10(math.e)),
}


@translates(" ".join(_FORMULAS))
def formula(problem: Problem, call: Call) -> Any:
    wide = torch.promote_types(call.dtype, torch.float32)
    arguments = [x for name, x in call.arguments.items() if name != "out"]
    result = _FORMULAS[call.name](partial(problem.apply, dtype=wide), *arguments)
    return problem.convert(result.typed(call.shape, wide), call.dtype)


@translates("log_sigmoid_forward")
def log_sigmoid(problem: Problem, call: Call) -> Any:
    return [_apply(problem, call, "log_sigmoid", call[0])]


@translates(f"{_BINARY} {' '.join(_RENAMED)}")
def binary(problem: Problem, call: Call) -> Any:
    return _apply(problem, call, _RENAMED.get(call.name, call.name), call[0], call[1])


@translates("add sub rsub")
def add(problem: Problem, call: Call) -> Any:
    first, second = (call[1], call[0]) if call.name == "rsub" else (call[0], call[1])
    if call.get("alpha", 1) != 1:
        second = _apply(problem, call, "mul", second, call["alpha"])
    return _apply(problem, call, call.name.removeprefix("r"), first, second)


@translates("div true_divide")
def divide(problem: Problem, call: Call) -> Any:
    mode = call.get("rounding_mode")
    return _apply(problem, call, f"{mode}_div" if mode else "div", call[0], call[1])


@translates("eq ne lt le gt ge")
def compare(problem: Problem, call: Call) -> Any:
    first, second = call[0], call[1]
    if isinstance(second, float) and first.dtype in (torch.float16, torch.bfloat16):
        # PyTorch rounds the number to the tensor's type first.
        second = problem.add("fill", shape=[], value=second, dtype=first.dtype)
    return problem.apply(call.name, first, second)


@translates("isnan isinf")
def classify(problem: Problem, call: Call) -> Any:
    return problem.apply(call.name, call[0])


@translates("bitwise_not logical_not")
def invert(problem: Problem, call: Call) -> Any:
    dtype = torch.bool if call.name == "logical_not" else None
    return problem.apply("not", call[0], dtype=dtype)


@translates("logical_and logical_or logical_xor")
def logical(problem: Problem, call: Call) -> Any:
    return problem.apply(call.name.removeprefix("logical_"), call[0], call[1], dtype=torch.bool)


@translates("clamp clip hardtanh relu6")
def clamp(problem: Problem, call: Call) -> Any:
    low, high = (0, 6) if call.name == "relu6" else (call[1], call[2])
    if low is None:
        return _apply(problem, call, "minimum", call[0], high)
    if high is None:
        return _apply(problem, call, "maximum", call[0], low)
    return _apply(problem, call, "clamp", call[0], low, high)


@translates("where")
def where(problem: Problem, call: Call) -> Any:
    if len(call.arguments) == 1:
        return NotImplemented
    return _apply(problem, call, "where", problem.convert(call[0], torch.bool), call[1], call[2])


@translates("masked_fill")
def masked_fill(problem: Problem, call: Call) -> Any:
    return _apply(problem, call, "where", call["mask"], call["value"], call[0])


@translates("gelu")
def gelu(problem: Problem, call: Call) -> Any:
    return _apply(problem, call, "gelu_tanh" if call["approximate"] == "tanh" else "gelu", call[0])


@translates("elu selu celu")
def elu(problem: Problem, call: Call) -> Any:
    if call.name == "selu":
        return _apply(problem, call, "elu", call[0], _SELU_ALPHA, _SELU_SCALE, 1)
    input_scale = call.get("input_scale", 1 / call["alpha"] if call.name == "celu" else 1)
    return _apply(problem, call, "elu", call[0], call["alpha"], call.get("scale", 1), input_scale)


@translates("softplus")
def softplus(problem: Problem, call: Call) -> Any:
    return _apply(problem, call, "softplus", call[0], call["beta"], call["threshold"])
