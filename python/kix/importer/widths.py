"""Makes axes of the variables that size a model's layers, so that a check can shrink them.

A constructor cannot be traced with symbols. So the file is imported again with each variable
doubled, which shows the power of it that each number of the problem holds, and once more with all
of them smaller, which must give the numbers predicted.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

# Gives the problem under some settings, or None if the model refuses them.
Reimport = Callable[[Mapping[str, int]], str | None]

_TOKEN = re.compile(r'"[^"]*"|[%@A-Za-z_][\w.]*|(\d+\.?\d*(?:e[-+]?\d+)?)')
_FLOAT_POWERS = (0, 1, -1, 0.5, -0.5)


def _numbers(text: str) -> list[float]:
    found = (match[1] for match in _TOKEN.finditer(text) if match[1])
    return [int(number) if number.isdigit() else float(number) for number in found]


def _with_numbers(text: str, words: Iterable[str]) -> str:
    remaining = iter(words)
    return _TOKEN.sub(lambda match: next(remaining) if match[1] else match[0], text)


def _numbers_if_alike(text: str, other: str | None) -> list[float] | None:
    def outline(problem: str) -> str:
        return _with_numbers(problem, "0" * len(problem))

    is_alike = other is not None and outline(text) == outline(other)
    return _numbers(other) if other and is_alike else None


def _powers(text: str, doubled: str | None) -> list[float] | None:
    if (numbers := _numbers_if_alike(text, doubled)) is None:
        return None
    powers = []
    for old, new in zip(_numbers(text), numbers, strict=True):
        choices = (0, 1, 2) if isinstance(old, int) else _FLOAT_POWERS
        powers += [p for p in choices if math.isclose(old * 2**p, new, rel_tol=1e-12)][:1]
    in_header = len(_numbers(text.partition("\n")[0]))
    fits = len(powers) == len(numbers) and any(powers) and not any(powers[:in_header])
    return powers if fits else None


def _spell(number: float, powers: Mapping[str, float], values: Mapping[str, int]) -> str:
    """An expression that is exactly `number` at `values`."""
    if isinstance(number, int):
        names = [name for name, power in powers.items() for _ in range(int(power))]
        rest = Fraction(number, math.prod(values[name] for name in names))
        factors = [str(rest.numerator)] * (rest.numerator != 1 or not names) + names
        text = " * ".join(factors) + (f" / {rest.denominator}" if rest.denominator != 1 else "")
    else:
        text = repr(number)
        for name, power in powers.items():
            ratio = f"({name} / {values[name]})" if power > 0 else f"({values[name]} / {name})"
            text += f" * {'sqrt' * (abs(power) < 1)}{ratio}" if power else ""
    return f"({text})" if " " in text else text


def with_width_axes(text: str, variables: Mapping[str, int], reimport: Reimport) -> str:
    """`text` with an axis for each of `variables` that it follows simply enough."""
    powers: dict[str, list[float]] = {}
    groups: dict[str, list[str]] = {}
    for name, value in variables.items():
        # Two that must stay equal, as around a residual connection, share an axis.
        taken = [member for group in groups.values() for member in group]
        equals = [other for other in variables if variables[other] == value and other not in taken]
        for group in [] if name in taken else [[name], equals][: min(len(equals), 2)]:
            if found := _powers(text, reimport(dict.fromkeys(group, 2 * value))):
                powers[name], groups[name] = found, group
                break
    if not powers:
        return text

    smaller = {name: variables[name] * (3, 2, 1)[n % 3] // 4 for n, name in enumerate(powers)}
    settings = {member: smaller[name] for name, group in groups.items() for member in group}
    actual = _numbers_if_alike(text, reimport(settings))
    words = []
    for place, number in enumerate(_numbers(text)):
        own = {name: found[place] for name, found in powers.items()}
        scale = math.prod((smaller[name] / variables[name]) ** own[name] for name in own)
        if actual is None or not math.isclose(number * scale, actual[place], rel_tol=1e-12):
            return text
        words.append(_spell(number, own, variables))
    header, _, body = _with_numbers(text, words).partition(" {\n")
    axes = ", ".join(f"{name} = {variables[name]}" for name in powers)
    header = f"{header[:-1]}, {axes})" if header.endswith(")") else f"{header} axes({axes})"
    return f"{header} {{\n{body}"
