"""python -m kix.kernelbench CHECKOUT: a row for each problem of levels 1 to 3."""

import argparse
import csv
import io
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kix.importer import ModelFile, import_file, import_module
from kix.kernelbench.comparison import compare, perturb
from kix.kernelbench.shrinking import shrink
from kix.toolchain import find_tool

Row = dict[str, Any]

_COLUMNS = [
    "problem",
    "name",
    "compiles",
    "import_s",
    "compile_s",
    "peak_mib",
    "check",
    "relative_l2",
    "check_s",
    "cost",
    "reduced_size",
    "error",
]


def _cpu_seconds() -> float:
    """Of this process and of the programs that it has run."""
    return sum(os.times()[:4])


def compile_at_full_size(path: Path, options: argparse.Namespace) -> Row:
    with tempfile.TemporaryDirectory(prefix="kix-") as temporary:
        problem, start = Path(temporary) / "problem.mlir", _cpu_seconds()
        problem.write_text(import_file(ModelFile(path)).text)
        imported = _cpu_seconds()
        command: list[Any] = [
            find_tool("kix-opt"),
            problem,
            "--emit=case",
            "-o",
            Path(temporary) / "case",
        ]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode != 0:
        raise RuntimeError(ended.stderr.replace(temporary, "") or f"status {ended.returncode}")
    peaks = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "import_s": f"{imported - start:.2f}",
        "compile_s": f"{_cpu_seconds() - imported:.2f}",
        "peak_mib": max(usage.ru_maxrss for usage in peaks) // 1024,
    }


def check_at_reduced_size(path: Path, options: argparse.Namespace) -> Row:
    start = _cpu_seconds()
    size, cost = shrink(path, options.budget)
    row = {"reduced_size": str(size), "cost": cost}
    if options.most_cost and cost > options.most_cost:
        return row | {"check": "skipped"}
    torch.manual_seed(0)
    file = ModelFile(path, size.settings)
    model, inputs = file.model(), size.inputs(file)
    perturb(model)
    error = compare(model, inputs, import_module(model, inputs))
    return row | {"relative_l2": f"{error:.2g}", "check_s": f"{_cpu_seconds() - start:.1f}"}


_STAGES = {"compiles": compile_at_full_size, "check": check_at_reduced_size}


def _run_apart(column: str, stage: Callable[[], Row], seconds: int) -> Row:
    """In a process of its own, so that a crash, a hang or a peak of memory is one problem's."""
    with tempfile.TemporaryFile("w+") as report:
        if (child := os.fork()) == 0:
            os.setpgid(0, 0)
            signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
            signal.alarm(seconds)
            try:
                row = {column: "passed"} | stage()
            except Exception as error:
                reason = (str(error).strip().splitlines() or [""])[0]
                row = {column: "failed", "error": f"{type(error).__name__}: {reason}"}
            json.dump(row, report)
            report.flush()
            os._exit(0)
        start = time.monotonic()
        try:
            status = os.waitpid(child, 0)[1]
        except KeyboardInterrupt:
            os.killpg(child, signal.SIGKILL)
            raise
        report.seek(0)
        if status == 0:
            return json.load(report)
    reason = f"stopped after {seconds} s" if time.monotonic() - start >= seconds else "crashed"
    return {column: "failed", "error": reason}


def _find_problems(checkout: Path) -> dict[str, Path]:
    """By "LEVEL/NUMBER"."""
    found = {}
    for level in "123":
        for path in checkout.glob(f"KernelBench/level{level}/[0-9]*_*.py"):
            found[int(level), int(path.name.partition("_")[0])] = path
    return {f"{level}/{number}": path for (level, number), path in sorted(found.items())}


def _as_text(cell: Any) -> Any:
    """A spreadsheet would take these for formulas."""
    return f"'{cell}" if str(cell).startswith(("=", "+", "-", "@")) else cell


def _save(table: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _as_text(cell) for column, cell in row.items()} for row in rows)
    draft = table.with_name(f".{table.name}.{os.getpid()}")
    draft.write_text(text.getvalue())
    draft.replace(table)


def _summary(rows: list[Row]) -> str:
    compiled = [row for row in rows if row.get("compiles") == "passed"]
    text = f"{len(compiled)} of {len(rows)} import and compile at full size"
    if compiled:
        times = [float(row["import_s"]) + float(row["compile_s"]) for row in compiled]
        text += f": median {statistics.median(times):.1f} s, slowest {max(times):.1f} s of CPU"
        text += f", at most {max(int(row['peak_mib']) for row in compiled)} MiB"
    checks = [row.get("check") for row in rows]
    passed, failed = checks.count("passed"), checks.count("failed")
    unchecked = len(rows) - passed - failed
    return f"{text}\n{passed} pass on the simulator, {failed} fail, {unchecked} are not checked"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kix.kernelbench", description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of ScalingIntelligence/KernelBench")
    add("problems", nargs="*", help="levels such as 2, or problems such as 3/13; default: all")
    add("-o", dest="table", type=Path, default=Path("kernelbench.csv"), help="resumed if it exists")
    add("--stage", choices=list(_STAGES), help="run only this one")
    add("--again", action="store_true", help="repeat what has passed too")
    add("--budget", type=int, default=200_000, help="the cost to shrink to, in elements")
    add("--most-cost", type=int, help="skip the check of a problem that stays above this cost")
    add("--timeout", type=int, default=3600, help="seconds for each stage of each problem")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    problems = _find_problems(options.checkout)
    if not problems:
        parser.error(f"{options.checkout} has no KernelBench/level1, level2 or level3")
    if unknown := set(options.problems) - {*problems, *"123"}:
        parser.error(f"there is no problem {min(unknown)}")
    rows: dict[str, Row] = {key: {"problem": key, "name": p.stem} for key, p in problems.items()}
    if options.table.exists():
        saved = csv.DictReader(options.table.read_text(errors="replace").splitlines())
        if saved.fieldnames != _COLUMNS:
            parser.error(f"{options.table} is not a table that this command wrote")
        rows |= {row["problem"]: row for row in saved}

    # A forked process must inherit no thread pool. The first trace loads much of PyTorch.
    torch.set_num_threads(1)
    import_module(torch.nn.Linear(2, 2), [torch.ones(2, 2)])
    chosen = [k for k in problems if not options.problems or {k, k[0]} & set(options.problems)]
    stages = [options.stage] if options.stage else list(_STAGES)
    for key in chosen:
        row = rows[key]
        for column in stages:
            if options.again or row.get(column) != "passed":
                stage = partial(_STAGES[column], problems[key], options)
                row |= _run_apart(column, stage, options.timeout)
                if "failed" not in (row.get("compiles"), row.get("check")):
                    row["error"] = ""
                _save(options.table, list(rows.values()))
                print(key, column, row[column], row.get("error", ""), file=sys.stderr)
    print(_summary(list(rows.values())))
    return int(any(rows[key].get(column) == "failed" for key in chosen for column in stages))


if __name__ == "__main__":
    sys.exit(main())
