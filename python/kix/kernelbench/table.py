"""The benchmark's table and its summary, from the stages' results."""

import csv
import io
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kix.kernelbench.stages import STAGES, Problem, Result

Row = dict[str, Any]

# Bytes, FLOPs of convolutions and FLOPs of matmuls, in a microsecond on an H100 SXM.
Work = Sequence[float]
_FLOOR_RATES = (3e6, 400e6, 250e6)  # What good kernels sustain.
# The most that the card was measured at. An fp32 product is three in fp16.
_PEAK_BYTES, _PEAK_TF32, _PEAK_F16 = 3.28e6, 490e6, 915e6
_LAUNCH_US = 5
_SLOWEST_ALLOWED = 0.8

_COLUMNS = (
    *("problem", "name", "over_floor", "estimate_us", "floor_us", "eager_graph_us", "speedup"),
    *("flag", "slowest_family", "slowest_kernel", "slowest_share", "slowest_bound", "launches"),
    *("written_floor_us", "peak_us", *STAGES, "import_s", "compile_s", "peak_mib"),
    *(
        "relative_l2",
        "relative_l2_fp32",
        "policy_l2",
        "sensitivity",
        "weak",
        "reduced_size",
        "caveats",
        "error",
    ),
)


def _times(work: Work, rates: Work) -> tuple[float, float]:
    """For memory, and for arithmetic."""
    return work[0] / rates[0], work[1] / rates[1] + work[2] / rates[2]


def _floor_us(work: Work) -> float:
    return max(*_times(work, _FLOOR_RATES), _LAUNCH_US)


def _loses_most_work(written: Work, done: Work) -> bool:
    """A few FLOPs that leave the tensor cores, as a depthwise convolution's do, are not lost."""
    before, after = _times(written, _FLOOR_RATES)[1], _times(done, _FLOOR_RATES)[1]
    loses_arithmetic = after < before / 2 and before > _floor_us(written) / 10
    return loses_arithmetic or _floor_us(done) < _floor_us(written) / 2


@dataclass(frozen=True)
class Measured:
    """PyTorch eager on a GPU, and the work of the problem as written."""

    eager_us: float
    work: Work


def read_measured(path: Path) -> dict[str, Measured]:
    """By "LEVEL/NUMBER". Raises ValueError."""
    measured = {}
    try:
        rows = csv.DictReader(path.read_text(errors="replace").splitlines())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    try:
        for row in rows:
            size = sum(float(row[f"{kind}_bytes"]) for kind in ("input", "parameter", "output"))
            measured[f"{row['level']}/{row['name'].partition('_')[0]}"] = Measured(
                # A forward that waits for the device cannot be replayed as a graph.
                1000 * float(row["graph_ms"] or row["eager_ms"]),
                (size, float(row["conv_rnn_flops"]), float(row["matmul_flops"])),
            )
    except KeyError as error:
        raise ValueError(f"{path} has no column {error.args[0]}") from None
    except (AttributeError, TypeError, ValueError, csv.Error):
        raise ValueError(f"{path}:{rows.line_num}: expected a number in each column") from None
    return measured


def _speed_cells(estimate: Result, measured: Measured | None) -> Row:
    row = {f"slowest_{key}": estimate.get(key) for key in ("family", "kernel", "share", "bound")}
    row |= {"estimate_us": estimate["us"], "launches": estimate["launches"]}
    done = [estimate["work"][key] for key in ("bytes", "convolution_flops", "matmul_flops")]
    if measured:
        # A rewrite may add products with zeros, which are no work.
        done = [min(pair) for pair in zip(done, measured.work, strict=True)]
        row["written_floor_us"] = _floor_us(measured.work)
        row["speedup"] = measured.eager_us / estimate["us"]
        if _loses_most_work(measured.work, done):
            row["flag"] = "rewritten"
    convolutions = _PEAK_F16 if estimate.get("has_f16", True) else _PEAK_TF32
    row["peak_us"] = max(_times(done, (_PEAK_BYTES, convolutions, _PEAK_F16 / 3)))
    return row | {"floor_us": _floor_us(done), "over_floor": estimate["us"] / _floor_us(done)}


def make_row(problem: Problem, results: Mapping[str, Result], measured: Measured | None) -> Row:
    row: Row = {"problem": problem.key, "name": problem.source.stem}
    row |= {stage: result["status"] for stage, result in results.items()}
    row["error"] = "; ".join(f"{s}: {r['error']}" for s, r in results.items() if "error" in r)
    row["eager_graph_us"] = measured and measured.eager_us
    passed = {stage: r for stage, r in results.items() if r["status"] == "passed"}
    if "compile" in passed:
        row |= {f"{stage}_s": passed[stage]["seconds"] for stage in ("import", "compile")}
        row["peak_mib"] = max(passed[stage]["peak_mib"] for stage in ("import", "compile"))
    if "estimate" in passed:
        row |= _speed_cells(passed["estimate"], measured)
    if reduced := passed.get("reduce"):
        row |= {"reduced_size": reduced["size"], "weak": "weak" * reduced["weak"]}
        row |= {column: reduced[column] for column in ("sensitivity", "policy_l2")}
        if reduced["constant"]:
            row["flag"] = "constant"
    for stage, column in (("check", "relative_l2"), ("check-fp32", "relative_l2_fp32")):
        row[column] = passed.get(stage, {}).get("relative_l2")
    row["caveats"] = "; ".join(passed.get("check-schedule", {}).get("caveats", []))
    return row


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 1000 else f"{value:.3g}"
    # A spreadsheet would take these for formulas.
    return f"'{value}" if str(value).startswith(("=", "+", "-", "@", "\t", "\r")) else value


def as_csv(rows: Sequence[Row]) -> str:
    """The problems that are furthest from their floors come first."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in sorted(rows, key=lambda row: -row.get("over_floor", 0)):
        writer.writerow({column: _cell(value) for column, value in row.items()})
    return text.getvalue()


def impossible(rows: Sequence[Row]) -> list[str]:
    """The problems whose estimates are faster than the card can be."""
    return [row["problem"] for row in rows if row.get("estimate_us", 0) < row.get("peak_us", 0)]


def _mean(rows: Sequence[Row], column: str) -> str:
    return f"{statistics.geometric_mean(row[column] for row in rows):.2f}" if rows else "-"


def _speed_summary(rows: Sequence[Row]) -> list[str]:
    timed = [row for row in rows if "speedup" in row]
    lines = ["Measured eager as a graph over kix's estimate, geometric mean:"] if timed else []
    for level in sorted({row["problem"][0] for row in timed}):
        own = [row for row in timed if row["problem"][0] == level]
        plain = [row for row in own if "flag" not in row]
        lines.append(
            f"  level {level}: {_mean(own, 'speedup')} over {len(own)} problems, "
            f"{_mean(plain, 'speedup')} over the {len(plain)} not flagged; "
            f"{_mean(own, 'over_floor')} times the floor"
        )
    if timed:
        slow = [row["problem"] for row in timed if row["speedup"] < _SLOWEST_ALLOWED]
        lines.append(f"  under {_SLOWEST_ALLOWED}: {' '.join(slow) or 'none'}")
    if ratios := [row["over_floor"] for row in rows if "over_floor" in row]:
        too_fast = " ".join(impossible(rows)) or "none"
        lines.append(
            f"Estimates under their floors: {sum(ratio < 1 for ratio in ratios)}, the least at "
            f"{min(ratios):.2f}; beyond the card's peak rates: {too_fast}"
        )
    return lines


def summary(rows: Sequence[Row]) -> str:
    lines = []
    for stage in STAGES:
        statuses = [row.get(stage) for row in rows]
        failed = [row["problem"] for row in rows if row.get(stage) == "failed"]
        line = f"{stage}: {statuses.count('passed')} of {len(rows) - statuses.count('same')} pass"
        line += f"; {' '.join(failed)} fail" if failed else ""
        lines.append(line + (f"; {statuses.count(None)} not run" if None in statuses else ""))
    if weak := [row["problem"] for row in rows if row.get("weak")]:
        lines.append(f"Weak checks: {' '.join(weak)}")
    if caveats := sum(bool(row["caveats"]) for row in rows):
        lines.append(f"Checks of a schedule with a caveat: {caveats}")
    if compiled := [row for row in rows if "compile_s" in row]:
        times = [row["import_s"] + row["compile_s"] for row in compiled]
        lines.append(
            f"Import and compile: median {statistics.median(times):.1f} s of CPU, "
            f"slowest {max(times):.1f} s, at most {max(row['peak_mib'] for row in compiled)} MiB"
        )
    return "\n".join(lines + _speed_summary(rows))
