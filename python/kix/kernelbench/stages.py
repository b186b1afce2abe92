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
    amplify,
    has_convolutions,
    perturb,
    sensitivity,
    simulate,
)
from kix.kernelbench.shrinking import Size, shrink
from kix.toolchain import find_tool, run_tool

Result = dict[str, Any]

# A check is blunt if new inputs move the output by less.
_LEAST_SENSITIVITY = 1e-2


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
    (problem.case / "estimate.json").write_text(json.dumps(report))
    times: Counter[str] = Counter()
    for launch in report["launches"]:
        times[launch["kernel"]] += launch["us"]
    result = {"us": report["us"], "launches": len(report["launches"])}
    for kernel, time in times.most_common(1):
        bounds = [x["bound"] for x in report["launches"] if x["kernel"] == kernel and "bound" in x]
        family = _family_of(kernel, json.loads((problem.case / "schedule.json").read_text()))
        result |= {"kernel": kernel, "family": family, "bound": "".join(bounds[:1])}
        result["share"] = time / report["us"]
    work = run_tool("kix-opt", problem.full, "--kix-rewrite", "--kix-print-work", "-o", os.devnull)
    return result | {"work": json.loads(work)}


@dataclass
class _Sample:
    """A model at a reduced size, with two draws of its inputs."""

    model: torch.nn.Module
    inputs: list[Any]
    others: list[Any]

    @staticmethod
    def draw(source: Path, size: Size, seed: int = 0) -> "_Sample":
        torch.manual_seed(seed)
        file = size.file(source)
        return _Sample(file.model(), size.inputs(file), size.inputs(file))

    def sensitivity(self) -> float:
        return sensitivity(self.model, self.inputs, self.others)

    def spread_inputs(self) -> None:
        """From [0, 1) to [-4, 4), where clamps and ReLUs that were saturated are not."""
        for x in self.inputs + self.others:
            if torch.is_tensor(x) and x.is_floating_point():
                x.sub_(0.5).mul_(8)


def _sharpest_sample(source: Path, size: Size) -> tuple[float, _Sample]:
    """The first whose outputs depend enough on its inputs to show a fault, else the best."""
    tried = []
    for seed, (amplifies, spreads) in enumerate([(0, 0), (1, 0), (0, 1), (1, 1)]):
        sample = _Sample.draw(source, size, seed)
        perturb(sample.model)
        if amplifies:
            amplify(sample.model)
        if spreads:
            sample.spread_inputs()
        tried.append((sample.sensitivity(), sample))
        if tried[-1][0] >= _LEAST_SENSITIVITY:
            break
    return max(tried, key=lambda pair: pair[0])


def _reduce(problem: Problem) -> Result:
    size, cost = shrink(problem.source, problem.budget)
    moved = _Sample.draw(problem.source, size).sensitivity()
    is_constant = False
    if moved < 1e-6:  # Shrinking may be the cause: a group of one channel, say.
        larger = shrink(problem.source, 50 * problem.budget)[0]
        is_constant = _Sample.draw(problem.source, larger).sensitivity() == 0
        if moved == 0 and not is_constant:
            size, cost = shrink(problem.source, 4 * problem.budget)
    moved, sample = _sharpest_sample(problem.source, size)
    imported = import_module(sample.model, sample.inputs, name=problem.source.stem)
    torch.save(vars(Expectation.of(sample.model, sample.inputs, imported)), problem.expectation)
    problem.small.write_text(imported.text)
    return {"size": str(size), "cost": cost, "constant": is_constant, "sensitivity": moved}


def _check(precision: str, problem: Problem) -> Result:
    if precision != "eager" and not has_convolutions(problem.small.read_text()):
        return {"status": "same"}
    expectation = Expectation(**torch.load(problem.expectation))
    results = simulate(problem.small, expectation.ports, precision=precision)
    return {"relative_l2": expectation.judge(results, precision)}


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
}
