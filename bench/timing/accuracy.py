#!/usr/bin/env python3
"""Compares `kix-sim time` with the times that an H100 measured, family by family."""

import argparse
import json
import math
import operator
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("KIX_SHARED", ROOT.parent / "shared"))

# No constant or mechanism was tuned on these. Keep it so: their figures stand for unseen kernels.
HELD_OUT = {
    "conv-tf32",
    "conv_transposed_1d",
    "depthwise-conv",
    "matmul-split-k",
    "netvlad_ghost",
    "softmax",
}

# Each counter, and the least recorded value for which a ratio means anything.
COUNTERS = {
    "warp_instructions": 1,
    "dram_bytes_read": 1e6,
    # Nsight Compute misses what is still in L2 at the end, which is most of a smaller output.
    "dram_bytes_written": 50e6,
    "l2_sectors_from_sms": 1e4,
    "shared_wavefronts": 1e6,
    "shared_bank_conflicts": 1e5,
}


@dataclass
class Result:
    name: str
    family: str
    problem: str
    measured: float
    estimated: float
    bound: str
    counters: dict[str, tuple[float, float]]
    seconds: float
    megabytes: float

    @property
    def error(self) -> float:
        return self.estimated / self.measured - 1


def problem_of(case: dict[str, Any]) -> str:
    """Cases compete only if they do the same job: a family can hold several sizes."""
    if case["family"].startswith("micro-"):
        return str(case["about"])
    largest = max(math.prod(buffer["shape"]) for buffer in case["buffers"].values())
    return str(round(math.log2(largest)))


def time_case(folder: Path, command: Sequence[str]) -> Result:
    case = json.loads((folder / "case.json").read_text())
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([*command, "--json", "--", str(folder)], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        failure = {"us": math.inf, "launches": []}
        estimate: dict[str, Any] = json.load(output) if status == 0 else failure
    launches = [launch for launch in estimate["launches"] if launch["simulated"]]
    recorded = case.get("counters") or []
    counters = {
        name: (
            sum(launch["counters"][name] for launch in launches),
            sum(launch[name] for launch in recorded),
        )
        for name in COUNTERS
        if recorded and len(recorded) == len(launches)
    }
    longest = max(launches, key=lambda launch: launch["us"], default={"bound": "FAILED"})
    return Result(
        folder.name,
        case["family"],
        problem_of(case),
        case["measured"]["cold_us"],
        estimate["us"],
        longest["bound"],
        counters,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 1024,
    )


def percentile(values: Iterable[float], fraction: float) -> float:
    ordered = sorted(values)
    return ordered[max(0, math.ceil(fraction * len(ordered)) - 1)]


def regrets(results: Sequence[Result]) -> list[float]:
    """For each set of rivals, the measured time of the model's pick over the measured best."""
    rivals = defaultdict(list)
    for result in results:
        rivals[result.family, result.problem].append(result)
    return [
        min(group, key=lambda result: result.estimated).measured
        / min(result.measured for result in group)
        for group in rivals.values()
        if len(group) > 1
    ]


def summarise(label: str, results: Sequence[Result]) -> str:
    errors = [abs(result.error) for result in results]
    picks = regrets(results)
    pick = f"{statistics.geometric_mean(picks) - 1:.1%}" if picks else "-"
    return (
        f"{label:26}{len(results):6}{statistics.median(errors):9.1%}"
        f"{percentile(errors, 0.9):9.1%}{statistics.median(r.error for r in results):+9.1%}"
        f"{pick:>8}{max(result.seconds for result in results):9.2f}"
    )


def print_cases(results: Sequence[Result]) -> None:
    for result in results:
        ratios = " ".join(
            f"{ours / theirs:5.2f}" if theirs >= COUNTERS[name] else "    -"
            for name, (ours, theirs) in result.counters.items()
        )
        print(
            f"{result.name[:60]:60}{result.measured:8.1f}{result.estimated:8.1f}"
            f"{result.error:+6.0%} {result.seconds:4.1f}s {result.bound[:10]:10} {ratios}"
        )
    print()


def print_figures(results: Sequence[Result]) -> None:
    print(f"{'family':26}{'cases':>6}{'median':>9}{'90%':>9}{'bias':>9}{'pick':>8}{'most s':>9}")
    for family in sorted({result.family for result in results}):
        label = family + (" *" if family in HELD_OUT else "")
        print(summarise(label, [result for result in results if result.family == family]))
    print()
    for label, held_out in (("fitted on", False), ("held out (*)", True)):
        if part := [result for result in results if (result.family in HELD_OUT) == held_out]:
            print(summarise(label, part))
    print(summarise("all", results))

    print(f"\n{'error of counter':26}{'cases':>6}{'median':>9}{'90%':>9}")
    for name, least in COUNTERS.items():
        pairs = [result.counters[name] for result in results if result.counters]
        if errors := [abs(ours / theirs - 1) for ours, theirs in pairs if theirs >= least]:
            median, most = statistics.median(errors), percentile(errors, 0.9)
            print(f"{name:26}{len(errors):6}{median:9.1%}{most:9.1%}")
    # The card also counts as conflicts the cycles that an access loses to fills and to wgmma.
    if shares := [
        abs(operator.sub(*result.counters["shared_bank_conflicts"])) / passes
        for result in results
        if result.counters
        and (passes := result.counters["shared_wavefronts"][1]) >= COUNTERS["shared_wavefronts"]
    ]:
        median, most = statistics.median(shares), percentile(shares, 0.9)
        print(f"{'  as a share of passes':26}{len(shares):6}{median:9.1%}{most:9.1%}")
    seconds = [result.seconds for result in results]
    print(
        f"\nCPU seconds a case: median {statistics.median(seconds):.2f}, most {max(seconds):.2f};"
        f" most memory {max(result.megabytes for result in results):.0f} MiB"
    )


def draw(results: Sequence[Result]) -> str:
    """Estimated against measured on logarithmic axes, as SVG."""
    size, margin, low, high = 560, 60, 2.0, 4000.0

    def x(microseconds: float) -> float:
        position = math.log(min(max(microseconds, low), high) / low) / math.log(high / low)
        return round(margin + position * (size - 1.5 * margin), 1)

    def y(microseconds: float) -> float:
        return round(size - x(microseconds), 1)

    def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
        return f'<path d="M{x(x1)} {y(y1)}L{x(x2)} {y(y2)}" stroke="{colour}"/>'

    def text(left: float, top: float, words: str, style: str = "") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="middle" {style}>{words}</text>'

    parts = [f'<rect width="{size}" height="{size}" fill="white"/>']
    for tick in (3, 10, 30, 100, 300, 1000, 3000):
        parts += [line(tick, low, tick, high, "#eee"), line(low, tick, high, tick, "#eee")]
        parts += [text(x(tick), y(low) + 18, str(tick)), text(x(low) - 18, y(tick) + 4, str(tick))]
    parts += [
        line(low, low, high, high, "#666"),
        line(low, low * 1.2, high / 1.2, high, "#bbb"),
        line(low / 0.8, low, high, high * 0.8, "#bbb"),
        text(size / 2, size - 16, "measured on an H100 SXM, µs (grey lines: ±20%)"),
        text(-size / 2, 18, "estimated, µs", 'transform="rotate(-90)"'),
        text(150, 60, "● fitted on", 'fill="#0072b2"'),
        text(150, 78, "● held out", 'fill="#d55e00"'),
    ]
    for result in sorted(results, key=lambda result: result.family in HELD_OUT):
        colour = "#d55e00" if result.family in HELD_OUT else "#0072b2"
        parts.append(
            f'<circle cx="{x(result.measured)}" cy="{y(result.estimated)}" r="2.5" fill="{colour}"'
            f' opacity=".6"><title>{escape(result.name)}</title></circle>'
        )
    head = f'width="{size}" height="{size}" font-family="sans-serif" font-size="13"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {head}>\n' + "\n".join(parts) + "\n</svg>\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", type=Path, default=SHARED / "h100/timing")
    parser.add_argument("--sim", type=Path, default=ROOT / "build/bin/kix-sim")
    parser.add_argument("--only", default="", metavar="REGEX", help="cases whose name matches")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())


def time_cases(
    parser: argparse.ArgumentParser,
    arguments: argparse.Namespace,
    constants: Sequence[str],
    fitting: bool,
) -> list[Result]:
    try:
        only = re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    folders = [
        file.parent
        for file in sorted(arguments.cases.glob("*/case.json"))
        if only.search(file.parent.name)
        and not (fitting and json.loads(file.read_text())["family"] in HELD_OUT)
    ]
    if not folders:
        parser.error(f"no measured case in {arguments.cases} matches")
    if not arguments.sim.is_file():
        parser.error(f"{arguments.sim} is missing: run `make build`")
    command = [str(arguments.sim), "time", *(f"--constant={c}" for c in constants)]
    with ThreadPoolExecutor(max(1, arguments.jobs)) as pool:
        return list(pool.map(lambda folder: time_case(folder, command), folders))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--fitting", action="store_true", help="leave out the held-out families")
    parser.add_argument("--constant", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--each", action="store_true", help="also print a line for each case")
    parser.add_argument("--plot", type=Path, default=ROOT / "build/timing-accuracy.svg")
    arguments = parser.parse_args()
    results = time_cases(parser, arguments, arguments.constant, arguments.fitting)

    if arguments.each:
        print_cases(results)
    print_figures(results)
    arguments.plot.write_text(draw(results), encoding="utf-8")
    print(f"drew {arguments.plot}")
    failed = [result.name for result in results if math.isinf(result.estimated)]
    if failed:
        print("no estimate for", ", ".join(failed), file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
