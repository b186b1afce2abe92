"""Writes PyTorch's numbers, symbolic ones included, as kix expressions."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch

Extent: TypeAlias = "int | torch.SymInt"

# By the name of the sympy class.
_FORMS = {
    "FloorDiv": "floor({0} / {1})",
    "CleanDiv": "floor({0} / {1})",
    "CeilDiv": "ceil({0} / {1})",
    "Mod": "({0} - {1} * floor({0} / {1}))",
    "PythonMod": "({0} - {1} * floor({0} / {1}))",
    "IntTrueDiv": "(1.0 * {0} / {1})",
    "FloatTrueDiv": "({0} / {1})",
    "ToFloat": "(1.0 * {0})",
    "FloorToInt": "floor({0})",
    "CeilToInt": "ceil({0})",
    "TruncToInt": "(floor(max({0}, 0)) + ceil(min({0}, 0)))",
    "OpaqueUnaryFn_sqrt": "sqrt({0})",
    "Identity": "{0}",
}
_CHAINS = {
    "Add": "({0} + {1})",
    "Mul": "({0} * {1})",
    "Max": "max({0}, {1})",
    "Min": "min({0}, {1})",
}
_POWERS = {0.5: "sqrt({0})", -0.5: "(1 / sqrt({0}))", -1: "(1 / {0})", 1: "{0}"}


class InexpressibleError(Exception):
    """kix has no expression for something that depends on these symbols."""

    def __init__(self, symbols: set[Any]) -> None:
        self.symbols = symbols


def example_of(extent: Extent) -> int:
    """Its value in the trace. It adds no guard."""
    return int(extent.node.hint) if isinstance(extent, torch.SymInt) else extent


def spell(number: Any, symbols: Mapping[Any, str]) -> str:
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        fixed = {symbol: int(text) for symbol, text in symbols.items() if text.isdigit()}
        expr = number.node.expr
        if expr.free_symbols <= fixed.keys():
            return spell(number.node.hint, symbols)
        text = _spell_expr(expr.subs(fixed), symbols)
        return text[1:-1] if text.startswith("(") else text
    if isinstance(number, float):
        return repr(number)
    return str(max(int(number), 1 - 2**63))


def _spell_expr(expr: Any, symbols: Mapping[Any, str]) -> str:
    """The text needs no further brackets, wherever it stands."""
    kind = type(expr).__name__
    if expr.is_Symbol:
        return symbols[expr]
    if expr.is_Number:
        return str(int(expr)) if expr.is_Integer else repr(float(expr))
    if kind in ("Pow", "FloatPow", "PowByNatural") and expr.args[1].is_Number:
        base, exponent = _spell_expr(expr.args[0], symbols), float(expr.args[1])
        if exponent in _POWERS:
            return _POWERS[exponent].format(base)
        if exponent in (2, 3, 4):
            return "(" + " * ".join([base] * int(exponent)) + ")"
    if kind not in _FORMS and kind not in _CHAINS:
        raise InexpressibleError(expr.free_symbols)
    parts = [_spell_expr(argument, symbols) for argument in expr.args]
    if kind in _FORMS:
        return _FORMS[kind].format(*parts)
    while len(parts) > 1:
        parts[:2] = [_CHAINS[kind].format(*parts[:2])]
    return parts[0]
