"""Runs kix's tools on one problem or one case."""

import hashlib
import json
import math
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rivals import Job

BYTES_PER_US = 3e6
CONVOLUTION_FLOPS_PER_US = 400e6
MATMUL_FLOPS_PER_US = 250e6

PORTS = {"input", "parameter", "state"}
CONTRACTIONS = {"conv", "conv_transpose", "matmul", "linear", "attention", "rnn"}
# Eager allocates nothing for these on a call.
FREE = {"reshape", "permute", "slice", "broadcast", "unfold", "constant", "fill", "triangle"}


class ToolError(Exception):
    pass


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = int(re.sub(r"\D", "", self.dtype) or 8)
        return self.elements * math.ceil(bits / 8)

    @property
    def packed_bytes(self) -> int:
        """With a scale for each row or column."""
        return self.bytes + 4 * self.elements // min(self.shape[-2:], default=1)


def tensors_in(text: str) -> list[Tensor]:
    return [
        Tensor(tuple(map(int, shape.split("x")[:-1])), dtype)
        for shape, dtype in re.findall(r"tensor<((?:\d+x)*)(\w+)>", text)
    ]


def multiply_adds(op: str, operands: list[Tensor], result: Tensor) -> int:
    if op == "conv":
        return result.elements * math.prod(operands[1].shape[1:])
    if op == "conv_transpose":
        return operands[0].elements * math.prod(operands[1].shape[1:])
    if op == "attention":
        return (operands[0].elements + result.elements) * operands[1].shape[2]
    if op == "rnn":
        weights = sum(tensor.elements for tensor in operands if len(tensor.shape) == 2)
        return math.prod(result.shape[:2]) * weights
    return result.elements * operands[0].shape[-1]


@dataclass(frozen=True)
class Work:
    """What a problem asks for as it is written, with masked products counted."""

    floor: float
    # Eager's intermediates, and one copy of each operand of a contraction.
    scratch_allowed: int

    @staticmethod
    def of(specialized: str) -> "Work":
        moved = allowed = 0
        arithmetic = 0.0
        for op, types in re.findall(r"kix\.(\w+).* : (.*)", specialized):
            operands, _, results = map(tensors_in, types.rpartition("->"))
            size = sum(tensor.bytes for tensor in results)
            if op in PORTS or op == "output":
                moved += size
                allowed -= size if op == "output" else 0
            elif op not in FREE and op != "update":
                allowed += size
            if op == "rnn":
                # cuDNN keeps each layer's products of the input, which has half of the weights.
                rows = sum(tensor.shape[0] for tensor in operands if len(tensor.shape) == 2)
                allowed += 4 * math.prod(results[0].shape[:2]) * rows // 2
            if op in CONTRACTIONS:
                allowed += sum(tensor.packed_bytes for tensor in operands)
                is_matmul = op in ("matmul", "linear", "attention")
                rate = MATMUL_FLOPS_PER_US if is_matmul else CONVOLUTION_FLOPS_PER_US
                arithmetic += 2 * multiply_adds(op, operands, results[0]) / rate
        return Work(max(moved / BYTES_PER_US, arithmetic), allowed)


@dataclass(frozen=True)
class Result:
    work: Work
    estimated: float
    measured: float | None
    scratch: int
    compile_seconds: float


@dataclass
class Tools:
    folder: Path
    cache: Path
    use_gpu: bool

    def run(self, tool: str, *arguments: object) -> tuple[str, float]:
        """Gives the standard output, and the CPU seconds of the tool without its children."""
        command = [str(self.folder / tool), *map(str, arguments)]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(command, stdout=output, stderr=errors)
            # wait4 would count ptxas in, so the times are read before the process is reaped.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
            failed = process.wait() != 0
            output.seek(0)
            errors.seek(0)
            if failed:
                raise ToolError(f"{tool}: {errors.read().strip() or output.read().strip()}")
            return output.read(), (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @cached_property
    def has_gpu(self) -> bool:
        return (
            self.use_gpu and not json.loads(self.run("kix-run", "device", "--json")[0])["simulated"]
        )

    @cached_property
    def model_digest(self) -> bytes:
        return hashlib.sha256((self.folder / "kix-sim").read_bytes()).digest()

    def estimate(self, case: Path) -> float:
        """Kept under a digest of the case and of the model."""
        texts = b"".join((case / name).read_bytes() for name in ("case.json", "kernel.ptx"))
        kept = self.cache / hashlib.sha256(self.model_digest + texts).hexdigest()
        if not kept.exists():
            estimate = json.loads(self.run("kix-sim", "time", "--json", "--", case)[0])
            self.cache.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.cache, delete=False) as partial:
                partial.write(str(estimate["us"]))
            Path(partial.name).replace(kept)
        return float(kept.read_text())

    def measure(self, case: Path) -> float | None:
        if not self.has_gpu:
            return None
        report = json.loads(self.run("kix-run", "time", "--json", case)[0])
        trials = report["cases"][0]["timing"]["us"]
        return float(sum(trials) / len(trials))

    def compile_and_time(self, job: Job, winners: bool) -> Result:
        settings = [f"{axis}={value}" for axis, value in job.axes.items()]
        specialize = "--kix-specialize" + ("=set=" + ",".join(settings) if settings else "")
        work = Work.of(self.run("kix-opt", job.file, specialize)[0])
        with tempfile.TemporaryDirectory() as temporary:
            case = Path(temporary) / "case"
            options = [f"--precision={job.precision}", *(f"--set={text}" for text in settings)]
            if not winners:
                options.append(f"--store={temporary}/empty")
            _, seconds = self.run("kix-opt", job.file, "--emit=case", "-o", case, *options)
            scratch = sum(
                Tensor(tuple(buffer["shape"]), buffer["dtype"]).bytes
                for buffer in json.loads((case / "case.json").read_text())["buffers"].values()
                if buffer["role"] == "scratch"
            )
            return Result(work, self.estimate(case), self.measure(case), scratch, seconds)
