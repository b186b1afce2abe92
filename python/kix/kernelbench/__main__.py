"""python -m kix.kernelbench CHECKOUT: a row for each problem of levels 1 to 3."""

import argparse
import json
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch

from kix.importer import import_module
from kix.kernelbench import table
from kix.kernelbench.stages import STAGES, Problem, Result
from kix.toolchain import ToolError

_FOLDERS = ("full", "cases", "small", "reports", "results")
_USUAL_STAGES = set(STAGES) - {"check-schedule"}  # That one takes over an hour.


def _attempt(stage: Callable[[], Result]) -> Result:
    try:
        result = {"status": "passed"} | stage()
    except Exception as error:
        lines = str(error).strip().splitlines() or [""]
        reason = next((line for line in lines if "error:" in line), lines[0])
        result = {"status": "failed", "error": f"{type(error).__name__}: {reason}"}
    peaks = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(usage.ru_maxrss for usage in peaks) // 1024
    return result | {"seconds": sum(os.times()[:4]), "peak_mib": peak}


def _run_apart(stage: Callable[[], Result], seconds: int) -> Result:
    """In a process of its own, so that a crash, a hang or a peak of memory is one problem's."""
    with tempfile.TemporaryFile("w+") as report:
        if (child := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
                signal.alarm(seconds)
                json.dump(_attempt(stage), report)
                report.flush()
                os._exit(0)
            finally:
                os._exit(1)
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
    return {"status": "failed", "error": reason}


@cache
def _load_the_tracer() -> None:
    """The first trace loads much of PyTorch, which the forked processes then share."""
    import_module(torch.nn.Linear(2, 2), [torch.ones(2, 2)])


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text)
    draft.replace(path)


def _results_of(problem: Problem) -> dict[str, Result]:
    """Without those that follow a stage that has not passed."""
    results: dict[str, Result] = {}
    for name, stage in STAGES.items():
        if stage.after is None or results.get(stage.after, {}).get("status") == "passed":
            try:
                results[name] = json.loads(problem.path("results", f".{name}.json").read_text())
            except (OSError, ValueError):
                continue
    return results


def _bring_up_to_date(problem: Problem, name: str, options: argparse.Namespace) -> None:
    stage, results = STAGES[name], _results_of(problem)
    if stage.after and results.get(stage.after, {}).get("status") != "passed":
        return
    fingerprint, old = stage.fingerprint(problem), results.get(name, {"status": "failed"})
    stands = old["status"] != "failed" and (options.keep or old["fingerprint"] == fingerprint)
    if stands and not options.again:
        return
    if stage.after is None:
        _load_the_tracer()
    result = _run_apart(partial(stage.run, problem), options.timeout)
    result["fingerprint"] = fingerprint
    _replace(problem.path("results", f".{name}.json"), json.dumps(result))
    print(problem.key, name, result["status"], result.get("error", ""), file=sys.stderr)


def _find_problems(options: argparse.Namespace) -> list[Problem]:
    problems = []
    for level in (1, 2, 3):
        for path in options.checkout.glob(f"KernelBench/level{level}/*_*.py"):
            if (number := path.name.partition("_")[0]).isdecimal():
                problems.append(Problem(level, int(number), path, options.folder, options.budget))
    return sorted(problems, key=lambda problem: (problem.level, problem.number))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kix.kernelbench", description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of ScalingIntelligence/KernelBench")
    add("problems", nargs="*", help="levels such as 2, or problems such as 3/13; default: all")
    add("-o", dest="folder", type=Path, default=Path("kernelbench"), help="resumed if it exists")
    add("--measured", type=Path, metavar="CSV", help="eager's times, to compare the estimates with")
    add("--stage", action="append", choices=list(STAGES), help="run only this one; repeatable")
    repeats = parser.add_mutually_exclusive_group().add_argument
    repeats("--again", action="store_true", help="repeat what has passed too")
    repeats("--keep", action="store_true", help="keep what has passed, though kix has changed")
    add("--budget", type=int, default=200_000, help="the cost to shrink to, in elements")
    add("--timeout", type=int, default=3600, help="seconds for each stage of each problem")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    problems = _find_problems(options)
    if not problems:
        parser.error(f"{options.checkout} has no KernelBench/level1, level2 or level3")
    if unknown := set(options.problems) - {*(problem.key for problem in problems), *"123"}:
        parser.error(f"there is no problem {min(unknown)}")
    if options.timeout < 1 or options.budget < 1:
        parser.error("--timeout and --budget must be positive")
    names = set(options.problems or "123")
    chosen = [problem for problem in problems if {problem.key, str(problem.level)} & names]
    stages = [name for name in STAGES if name in (options.stage or _USUAL_STAGES)]

    torch.set_num_threads(1)  # A forked process must inherit no thread pool.
    try:
        measured = table.read_measured(options.measured) if options.measured else {}
        for folder in _FOLDERS:
            (options.folder / folder).mkdir(parents=True, exist_ok=True)
        try:
            for problem in chosen:
                for name in stages:
                    _bring_up_to_date(problem, name, options)
        finally:
            rows = [table.make_row(p, _results_of(p), measured.get(p.key)) for p in problems]
            _replace(options.folder / "table.csv", table.as_csv(rows))
    except (OSError, ToolError, ValueError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    print(table.summary(rows))
    rows = [row for problem, row in zip(problems, rows, strict=True) if problem in chosen]
    has_failed = any(row.get(name) == "failed" for row in rows for name in stages)
    return int(has_failed or ("estimate" in stages and bool(table.impossible(rows))))


if __name__ == "__main__":
    sys.exit(main())
