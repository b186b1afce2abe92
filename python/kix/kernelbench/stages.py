"""What the benchmark does with one problem. Each stage leaves files for the next ones."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from kix.importer import ModelFile, import_file, import_module
from kix.kernelbench.comparison import (
    Expectation,
    MismatchError,
    has_convolutions,
    simulate,
)
from kix.kernelbench.samples import Sample, sharpest_sample
from kix.kernelbench.shrinking import shrink, shrink_keeping_kernels
from kix.toolchain import find_tool, run_tool

Result = dict[str, Any]

# Ten times what one TF32 convolution leaves. Norms over short rows are the usual cause.
_AMPLIFIED_ERROR = 3e-3
# In elements: what the simulator checks in about a minute.
_SCHEDULE_CHECK_BUDGET = 50_000_000


@dataclass(frozen=True)
class Problem:
    level: int
    number: int
    source: Path
    folder: Path
    budget: int

    @property
    def key(self) -> str:
        return f"{self.level}/{self.number}"

    def path(self, kind: str, suffix: str = "") -> Path:
        return self.folder / kind / f"level{self.level}_{self.number}{suffix}"

    @property
    def full(self) -> Path:
        return self.path("full", ".mlir")

    @property
    def case(self) -> Path:
        return self.path("cases")

    @property
    def small(self) -> Path:
        return self.path("small", ".mlir")

    @property
    def expectation(self) -> Path:
        return self.path("small", ".pt")


def _import(problem: Problem) -> Result:
    problem.full.write_text(import_file(ModelFile(problem.source)).text)
    return {}


def _compile(problem: Problem) -> Result:
    shutil.rmtree(problem.case, ignore_errors=True)
    no_winners = problem.case / "no-winners"
    run_tool("kix-opt", problem.full, "--emit=case", "-o", problem.case, f"--store={no_winners}")
    return {}


def _family_of(kernel: str, schedule: dict[str, Any]) -> str:
    """A kernel's name begins with its region's key."""
    spelled = {"".join(c if c.isalnum() else "_" for c in key): key for key in schedule["regions"]}
    found = [name for name in spelled if f"{kernel}_".startswith(f"k{name}_")]
    return schedule["regions"][spelled[max(found, key=len)]].get("family", "") if found else ""


def _estimate(problem: Problem) -> Result:
    report = json.loads(run_tool("kix-sim", "time", problem.case, "--json"))
    if "us" not in report:
        raise RuntimeError(f"{report['fault']} in {report['kernel']}: {report['message']}")
    problem.path("reports", ".estimate.json").write_text(json.dumps(report))
    times: Counter[str] = Counter()
    for launch in report["launches"]:
        times[launch["kernel"]] += launch["us"]
    schedule = json.loads((problem.case / "schedule.json").read_text())
    result = {"us": report["us"], "launches": len(report["launches"])}
    result["has_f16"] = any(x.get("arithmetic") == "f16" for x in schedule["regions"].values())
    for kernel, time in times.most_common(1):
        bounds = [x["bound"] for x in report["launches"] if x["kernel"] == kernel and "bound" in x]
        family = _family_of(kernel, schedule)
        result |= {"kernel": kernel, "family": family, "bound": "".join(bounds[:1])}
        result["share"] = time / report["us"]
    work = run_tool("kix-opt", problem.full, "--kix-rewrite", "--kix-print-work", "-o", os.devnull)
    return result | {"work": json.loads(work)}


def _reduce(problem: Problem) -> Result:
    size, cost = shrink(problem.source, problem.budget)
    moved = Sample.draw(problem.source, size).sensitivity
    is_constant = False
    if moved < 1e-6:  # Shrinking may be the cause: a group of one channel, say.
        larger = shrink(problem.source, 50 * problem.budget)[0]
        is_constant = Sample.draw(problem.source, larger).sensitivity == 0
        if moved == 0 and not is_constant:
            size, cost = shrink(problem.source, 4 * problem.budget)
    sample = sharpest_sample(problem.source, size)
    if sample.policy_error > _AMPLIFIED_ERROR:
        size, cost = shrink(problem.source, problem.budget, shortest_row=32)
        sample = sharpest_sample(problem.source, size)
    imported = import_module(sample.model, sample.inputs, name=problem.source.stem)
    torch.save(vars(Expectation.of(sample.model, sample.inputs, imported)), problem.expectation)
    problem.small.write_text(imported.text)
    result = {"size": str(size), "cost": cost, "constant": is_constant, "weak": sample.is_weak}
    return result | {"sensitivity": sample.sensitivity, "policy_l2": sample.policy_error}


def _check(precision: str, problem: Problem) -> Result:
    if precision != "eager" and not has_convolutions(problem.small.read_text()):
        return {"status": "same"}
    expectation = Expectation(**torch.load(problem.expectation))
    results = simulate(problem.small, expectation.ports, precision=precision)
    return {"relative_l2": expectation.judge(results, precision)}


def _check_schedule(problem: Problem) -> Result:
    """The full-size schedule, by kix-tune's checks of structure and arithmetic."""
    schedule = f"--schedule={problem.case / 'schedule.json'}"
    file, caveats = problem.full, []
    # kix-tune can shrink only axes, so a problem that has none is imported again.
    if " axes(" not in file.read_text().partition("{")[0]:
        size = shrink_keeping_kernels(problem.source, _SCHEDULE_CHECK_BUDGET)
        if size.settings:
            file, caveats = problem.path("small", ".fixed.mlir"), [f"imported again at {size}"]
            file.write_text(import_file(ModelFile(problem.source, size.settings)).text)
    text = run_tool("kix-tune", "check", file, schedule, "--device=sim", "--json")
    problem.path("reports", ".check.json").write_text(text)
    if (report := json.loads(text))["status"] != "passed":
        raise MismatchError(f"{report['status']}: {report['reason']}")
    return {"caveats": caveats + report.get("caveats", [])}


@cache
def _digest_of_tool(name: str) -> bytes:
    return hashlib.sha256(find_tool(name).read_bytes()).digest()


@dataclass(frozen=True)
class Stage:
    run: Callable[[Problem], Result]
    after: str | None
    reads: Callable[[Problem], Sequence[Path]]
    tools: Sequence[str] = ()

    def fingerprint(self, problem: Problem) -> str:
        """A result stands while this stays the same."""
        digest = hashlib.sha256(b"".join(map(_digest_of_tool, self.tools)))
        for path in self.reads(problem):
            digest.update(path.read_bytes() if path.exists() else b"")
        return digest.hexdigest()


def _check_stage(precision: str) -> Stage:
    run = partial(_check, precision)
    return Stage(run, "reduce", lambda p: [p.small, p.expectation], ["kix-opt", "kix-sim"])


STAGES = {
    "import": Stage(_import, None, lambda p: [p.source]),
    "compile": Stage(_compile, "import", lambda p: [p.full], ["kix-opt"]),
    "estimate": Stage(
        _estimate, "compile", lambda p: [p.case / "case.json", p.case / "kernel.ptx"], ["kix-sim"]
    ),
    "reduce": Stage(_reduce, None, lambda p: [p.source]),
    "check": _check_stage("eager"),
    "check-fp32": _check_stage("fp32"),
    "check-schedule": Stage(
        _check_schedule, "compile", lambda p: [p.full, p.case / "schedule.json"], ["kix-tune"]
    ),
}
