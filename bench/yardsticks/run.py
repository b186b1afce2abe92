#!/usr/bin/env python3
"""Compares kix with the yardsticks and with Triton's best kernels, by one timing model."""

import argparse
import json
import os
import re
import statistics
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from measure import Result, ToolError, Tools
from rivals import HERE, TRITON_16_BIT, TRITON_FP32, YARDSTICKS, Job, Yardstick

ROOT = HERE.parents[1]
SHARED = Path(os.environ.get("KIX_SHARED", ROOT.parent / "shared"))
PARTS = ("yardsticks", "nearby", "triton")
NEARBY_LIMIT = 1.2
COMPILE_SECONDS_LIMIT = 0.3


def microseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.{0 if value >= 100 else 1}f}"


def measured_time_of(case: Path) -> float:
    return float(json.loads((case / "case.json").read_text())["measured"]["cold_us"])


class Benchmark:
    def __init__(self, h100: Path, tools: Tools, winners: bool) -> None:
        self.h100 = h100
        self.tools = tools
        self.winners = winners
        self.missed: list[str] = []
        self.failed = False

    def row(self, label: str, *cells: str, width: int = 24) -> None:
        print(f"{label:{width}}" + "".join(f"{cell:>11}" for cell in cells), flush=True)

    def judge(self, subject: str, value: float, limit: float) -> str:
        if value <= limit:
            return f"{value:.2f} "
        self.missed.append(f"{subject}: {value:.3f}, over {limit}")
        return f"{value:.2f}!"

    def attempt(self, name: str, job: Job, winners: bool) -> Result | None:
        try:
            return self.tools.compile_and_time(job, winners)
        except ToolError as error:
            print(f"{name}: {error}", file=sys.stderr)
            self.failed = True
            return None

    def yardsticks(self, chosen: Iterable[Yardstick]) -> None:
        print("\nYardsticks, in microseconds. Scratch is a share of what is allowed.")
        self.row(
            "",
            "",
            "eager",
            "compile",
            "yardstick",
            "yardstick",
            "kix",
            "kix",
            "kix over",
            "",
            "CPU s",
        )
        self.row(
            "",
            "floor",
            *["measured"] * 3,
            *["estimated"] * 2,
            "measured",
            "yardstick",
            "scratch",
            "to PTX",
        )
        for rival in chosen:
            if not (ours := self.attempt(rival.name, rival.job, self.winners)):
                continue
            case = self.h100 / "yardsticks" / rival.case
            theirs = self.tools.estimate(case)
            times = (ours.work.floor, rival.eager, rival.compiled, measured_time_of(case), theirs)
            self.row(
                rival.name,
                *map(microseconds, (*times, ours.estimated, ours.measured)),
                self.judge(f"{rival.name}, time", ours.estimated / theirs, rival.limit),
                self.judge(f"{rival.name}, scratch", ours.scratch / ours.work.scratch_allowed, 1),
                self.judge(
                    f"{rival.name}, seconds to compile", ours.compile_seconds, COMPILE_SECONDS_LIMIT
                ),
            )

    def nearby(self, chosen: Iterable[Yardstick]) -> None:
        print(
            "\nNearby shapes with default schedules. A unit of work is a microsecond of the floor."
        )
        self.row("", "floor", "estimated", "measured", "per unit", "over first", width=56)
        for rival in chosen:
            first = None
            for axes in ({}, *rival.nearby) if rival.nearby else ():
                shape = " ".join(f"{axis}={value}" for axis, value in axes.items())
                name = f"{rival.name} {shape}"
                if not (ours := self.attempt(name, replace(rival.job, axes=axes), winners=False)):
                    continue
                per_unit = ours.estimated / ours.work.floor
                first = first or per_unit
                self.row(
                    f"  {shape}" if axes else rival.name,
                    *map(microseconds, (ours.work.floor, ours.estimated, ours.measured)),
                    f"{per_unit:.2f}",
                    self.judge(name, per_unit / first, NEARBY_LIMIT),
                    width=56,
                )

    def triton(self, kind: str, families: dict[str, Job], each_must_win: bool) -> None:
        if not families:
            return
        print(f"\nTriton's best measured configuration, {kind}, in microseconds.")
        self.row("", "Triton", "Triton", "kix", "kix", "kix over", "CPU s")
        self.row("", "measured", "estimated", "estimated", "measured", "Triton", "to PTX")
        ratios = []
        for family, job in families.items():
            cases = [
                file.parent
                for file in self.h100.glob(f"timing/{family}-*/case.json")
                if json.loads(file.read_text())["family"] == family
            ]
            if not cases:
                raise ToolError(f"{self.h100 / 'timing'} has no case of the family {family}")
            if not (ours := self.attempt(family, job, self.winners)):
                continue
            best = min(cases, key=measured_time_of)
            theirs = self.tools.estimate(best)
            ratios.append(ours.estimated / theirs)
            self.row(
                family,
                *map(microseconds, (measured_time_of(best), theirs, ours.estimated, ours.measured)),
                self.judge(family, ratios[-1], 1) if each_must_win else f"{ratios[-1]:.2f} ",
                self.judge(
                    f"{family}, seconds to compile", ours.compile_seconds, COMPILE_SECONDS_LIMIT
                ),
            )
        if ratios and not each_must_win:
            mean = self.judge(f"Triton, {kind}", statistics.geometric_mean(ratios), 1)
            self.row("geometric mean", "", "", "", "", mean)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "h100", nargs="?", type=Path, default=SHARED / "h100", help="the folder of measurements"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="names that match")
    parser.add_argument("--part", action="append", choices=PARTS, help="all, unless given")
    parser.add_argument("--defaults", action="store_true", help="ignore the recorded winners")
    parser.add_argument("--no-gpu", action="store_true", help="estimate only")
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="kix's tools")
    parser.add_argument("--cache", type=Path, default=ROOT / "build/estimates")
    arguments = parser.parse_args()
    if not (arguments.h100 / "yardsticks").is_dir():
        parser.error(f"{arguments.h100} has no folder 'yardsticks'")
    for tool in ("kix-opt", "kix-sim", *([] if arguments.no_gpu else ["kix-run"])):
        if not (arguments.bin / tool).is_file():
            parser.error(f"{arguments.bin / tool} is missing: run `make build`")
    try:
        matches = re.compile(arguments.only).search
    except re.error as error:
        parser.error(f"--only: {error}")

    chosen = [rival for rival in YARDSTICKS if matches(rival.name)]
    fp32, narrow = (
        {name: job for name, job in families.items() if matches(name)}
        for families in (TRITON_FP32, TRITON_16_BIT)
    )
    if not (chosen or fp32 or narrow):
        parser.error(f"no yardstick or Triton family matches '{arguments.only}'")

    tools = Tools(arguments.bin, arguments.cache, use_gpu=not arguments.no_gpu)
    benchmark = Benchmark(arguments.h100, tools, winners=not arguments.defaults)
    parts = arguments.part or PARTS
    try:
        if "yardsticks" in parts and chosen:
            benchmark.yardsticks(chosen)
        if "nearby" in parts and any(rival.nearby for rival in chosen):
            benchmark.nearby(chosen)
        if "triton" in parts:
            benchmark.triton("fp32 and TF32", fp32, each_must_win=False)
            benchmark.triton("16-bit", narrow, each_must_win=True)
    except (ToolError, OSError) as error:
        parser.error(str(error))
    if benchmark.missed:
        print("\nTargets missed (!):", *benchmark.missed, sep="\n  ")
    return 1 if benchmark.failed or benchmark.missed else 0


if __name__ == "__main__":
    sys.exit(main())
