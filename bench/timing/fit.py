#!/usr/bin/env python3
"""Proposes values for fitted constants of the timing model. It never times a held-out family."""

import argparse
import math
import re
import sys
from collections import Counter
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from accuracy import ROOT, Result, add_arguments, summarise, time_cases

Array = npt.NDArray[np.float64]

# Each constant is raised by this factor to find its effect.
PROBE = 1.25
# Errors beyond this count linearly, so that a kernel with an unmodelled effect bends nothing.
HUBER = 0.04
# What keeps a constant where it is when the cases say little about it.
RIDGE = 0.02


def fitted_constants() -> dict[str, float]:
    text = (ROOT / "lib/Sim/Timing/Constants.def").read_text(encoding="utf-8")
    return {name: float(value) for name, value in re.findall(r"FITTED\((\w+), (.+)\)", text)}


def log_errors(results: Sequence[Result]) -> Array:
    return np.log([result.estimated / result.measured for result in results])


def solve(results: Sequence[Result], slopes: Array) -> Array:
    """The step in each constant's logarithm. A large family counts for less, case for case."""
    sizes = Counter(result.family for result in results)
    shares = np.array([min(1, 12 / sizes[result.family]) for result in results])
    errors = log_errors(results)
    step = np.zeros(slopes.shape[1])
    for _ in range(50):
        weights = shares * HUBER / np.maximum(HUBER, np.abs(errors + slopes @ step))
        weighted = slopes.T * weights
        step = np.linalg.solve(weighted @ slopes + RIDGE * np.eye(len(step)), -weighted @ errors)
    return step


def main() -> int:
    known = fitted_constants()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=known, metavar="CONSTANT")
    add_arguments(parser)
    arguments = parser.parse_args()

    def run(values: dict[str, float]) -> list[Result]:
        constants = [f"{name}={value}" for name, value in values.items()]
        results = time_cases(parser, arguments, constants, fitting=True)
        if failed := [result.name for result in results if math.isinf(result.estimated)]:
            sys.exit(f"no estimate for {', '.join(failed)}")
        return results

    before = run({})
    probed = [log_errors(run({name: known[name] * PROBE})) for name in arguments.names]
    slopes = (np.array(probed) - log_errors(before)).T / math.log(PROBE)
    proposed = {
        name: known[name] * math.exp(step)
        for name, step in zip(arguments.names, solve(before, slopes), strict=True)
    }
    for name, value in proposed.items():
        print(f"{name:26}{known[name]:10.3g} ->{value:10.3g}")
    print(summarise("before", before))
    print(summarise("after", run(proposed)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
