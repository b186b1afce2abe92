"""Gives each tool input that is past a limit or malformed, under a cap of 4 GiB on addresses.

Each must exit with status 2, name the file and the cause, and write nothing. With --all it also
tries the inputs that take seconds to refuse, and it always prints each one's processor time.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
X = "%x = kix.input f32[4]\n"

# The text of a file, and a pattern for what follows the file's name in the message.
Case = tuple[str | bytes, str]


def problem(body: str, outputs: str = "%x") -> str:
    return f"kix.problem @p version 1 {{\n{body}\nkix.output {outputs}\n}}\n"


def repeated(count: int, body: str, collected: str = "%y") -> str:
    return f"%list = kix.list i in {count} {{\n{body}\nkix.collect {collected}\n}}\n"


def aliases(count: int, uses: int) -> str:
    lines = [f"#a{i + 1} = [{', '.join([f'#a{i}'] * uses)}]\n" for i in range(count)]
    return "#a0 = 1\n" + "".join(lines) + f"module attributes {{kix.a = #a{count}}} {{}}"


def problems() -> Iterator[Case]:
    yield " " * (16 * MIB + 1), ": is over 16 MiB"
    yield "module {\n" * 10**5, ":257:8: nested more than 256"
    yield "#a = " + "[" * 10**5, ":1:262: nested more than 256"
    yield "!t = " + "tuple<" * 10**5, r":1:\d+: nested more than 256"
    yield "#m = affine_map<(d0) -> (" + "-" * 10**5 + "d0)>", r":1:\d+: .* 2000 operators"
    yield "#m = affine_map<(d0) -> (d0" + " mod 7" * 10**5 + ")>", r":1:\d+: .* 2000 operators"
    yield aliases(10**4, 1), r":\d+:\d+: (nested more|aliases expand)"
    yield aliases(60, 2), r":\d+:\d+: aliases expand"
    yield "#a = " + "9" * 10**6, ":1:6: .* more than 4096 characters"
    yield b"ML\xefR" + bytes(range(1, 256)), ": is MLIR bytecode"
    yield b"\x7fELF\0\0\0", ":1:5: the file is not text"
    yield problem(X).encode("utf-16"), ": is UTF-16"
    yield problem(X)[:40], r":\d+:\d+: "
    yield problem(X + "%y:2000000000 = kix.softmax(%x)"), r":3:\d+: .*2000000000 results"
    yield problem(f"%x = kix.input f32{[1] * 33}"), ":2:6: .*rank of 33, and the limit is 32"
    yield problem(X + f"%y = kix.reshape(%x, shape = {[4] + [1] * 10**4})"), ":3:6: .*limit is 32"
    yield problem("%x = kix.input f32[16777216, 16777216]"), ":2:6: .*too large"
    yield problem(X + repeated(10**15, "", "")), r":\d+:1: .*longer than 100000 ops"
    many = ", ".join(["%list"] * 3000)
    yield problem(X + repeated(1000, "", "%x"), many), r":\d+:1: .*more than 2000000 operands"


def problems_to_compile() -> Iterator[Case]:
    yield "", ".*expected one kix.problem"
    yield problem("%x = kix.input f32[1048576, 1048576]"), r":\d+:\d+: .*larger than 1 TiB"
    steps = "%x = kix.input f32[1000000, 1, 2048]\n%h = kix.input f32[1, 1, 2048]\n"
    rnn = (
        "%w = kix.input f32[2048, 2048]\n%y, %z = kix.rnn tanh(%x, %h, none, %w, %w, bias = false)"
    )
    yield problem(steps + rnn, "%z"), r":\d+:\d+: .*more than 65536 launches"


def slow_problems() -> Iterator[Case]:
    yield problem(X + repeated(10**9, "%y = kix.softmax(%x, axis = 0)")), ".*longer than 100000"
    ops = "".join(f"%y{i} = kix.softmax(%x, axis = 0)\n" for i in range(400_000))
    yield problem(X + ops), ".*longer than 100000"
    values = "1," * (8 * MIB - 100)
    yield problem(f"%x = kix.literal(shape = [1], values = [{values}1])"), ".*more than 2000000"


def documents() -> Iterator[Case]:
    yield '{"a":\n' * 10**5, ":65: nested more than 64"
    yield '{"a": 1,\n"\\u0061": 2}', ':2: duplicate key "a"'
    yield '{"version": 1e999}', ": .*overflow"
    yield b'{"\xff": 1}', ": .*line 1"
    yield '{"a": [' + "{}," * 10**5 + "{}]}", ": "


def slow_documents() -> Iterator[Case]:
    yield '{"a": [' + "{}," * (21 * MIB) + "{}]}", ": "
    yield '{"a": [' + "0," * (31 * MIB) + "0]}", ": "
    yield "{" + ",".join(f'"{i}":0' for i in range(5 * MIB)) + "}", ": "


def yaml(everything: bool) -> Iterator[Case]:
    yield "a: 1\n" * MIB, ": is over 4 MiB"
    yield "a: " + "[" * 10**4, ":1: "
    doubling = "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))
    yield "a0: &a0 " + "x" * 10**4 + "\n" + doubling, r":\d+: .*aliases expand"
    if everything:
        yield "a: [" + "0," * (2 * MIB - 9) + "0]", ":"
        yield "a: " + "[" * (4 * MIB - 9), ":"


class Trials:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "case").mkdir(parents=True)
        os.chdir(folder)
        self.failures = 0

    def expect_refusal(self, command: str, pattern: str) -> None:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        ended = subprocess.run(command.split(), capture_output=True, text=True, errors="replace")
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        refused = ended.returncode == 2 and re.search(pattern, ended.stderr)
        is_clean = not ended.stdout and not Path("out").exists() and "Stack" not in ended.stderr
        verdict = "ok" if refused and is_clean else f"FAILED with {ended.returncode} ({pattern})"
        print(f"{seconds:5.1f} s {verdict}: {command}: {ended.stderr[:160]!r}", flush=True)
        self.failures += verdict != "ok"
        shutil.rmtree("out", ignore_errors=True)

    def run(self, cases: Iterator[Case], file: str, *commands: str) -> None:
        for text, pattern in cases:
            Path(file).write_bytes(text.encode() if isinstance(text, str) else text)
            for command in commands:
                self.expect_refusal(command, file + pattern)


def edited(file: str, *edits: tuple[str, object, str]) -> Iterator[Case]:
    """The document with one field changed at a time, and then the file as it was."""
    original = Path(file).read_text()
    for place, value, pattern in edits:
        parent = document = json.loads(original)
        *steps, last = (int(step) if step.isdigit() else step for step in place.split("/"))
        for step in steps:
            parent = parent[step]
        parent[last] = value
        yield json.dumps(document), pattern
    Path(file).write_text(original)


def try_runner(trials: Trials) -> None:
    Path("p.mlir").write_text(
        problem("%y = kix.input f32[99999999]\n%x = kix.softmax(%y, axis = 0)")
    )
    pack = "kix-tune pack p.mlir -o pack --store store --budget 0"
    subprocess.run(pack.split(), check=True, capture_output=True)
    case, candidate = "pack/problems/0/0/case", "problems/0/candidates/0"
    run, time = "kix-run pack pack --device sim -o out", f"kix-run time {case} --device sim"
    with open(f"{case}/huge.bin", "wb") as huge:
        huge.truncate(8 << 30)

    edits: dict[str, list[tuple[str, object, str]]] = {
        "pack/pack.json": [
            ("version", 2, ": has version 2"),
            ("problems", None, ": 'problems' must be a list"),
            ("problems/0/candidates", [], ": 'candidates' must be a list that is not empty"),
            ("problems/0/precision", "fp8", ": unknown precision"),
            (f"{candidate}/checks/0/gpu/sms", 0, ": 'gpu' is not part of an h100-sxm"),
            (f"{candidate}/checks/0/options", 3, ": .*'options' must be an object"),
        ],
        "pack/problems/0/graph.json": [
            ("tensors/0/shape", [1] * 33, ": .*rank of 33"),
            ("tensors/0/shape", [1 << 24] * 2, ": .*too large"),
            ("ops/0/operands", [99], ": .*no tensor 99"),
        ],
        f"{case}/case.json": [
            ("buffers/out/shape", [1 << 40], ": .*larger than 1 TiB"),
            ("buffers/out/before", "huge.bin", ": .*'huge.bin' has 8589934592"),
            ("buffers/out/before", "../../graph.json", ": .*outside the folder"),
            ("launches/0/grid", [1, 1], r": launches.0..grid must have 3 entries"),
        ],
    }
    for file, changes in edits.items():
        trials.run(edited(file, *changes), file, *([run, time] if case in file else [run]))
    for option, pattern in [
        ("--shard 4/4", "no shard 4 of 4"),
        ("--trials 0", "trials must be 1 to"),
        ("--time-limit soon", "--time-limit"),
        ("--max-memory lots", "'lots' is not a size"),
    ]:
        trials.expect_refusal(f"{run} {option}", pattern)
    Path(f"{case}/kernel.ptx").write_text("{" * 10**5)
    trials.expect_refusal(time, f"{case}: .*1")
    os.replace(f"{case}/huge.bin", f"{case}/kernel.cubin")
    trials.expect_refusal(run, "kernel.cubin: is over 256 MiB")
    os.replace(f"{case}/kernel.cubin", f"{case}/kernel.ptx")
    trials.expect_refusal(run, "kernel.ptx: is over 64 MiB")
    shutil.rmtree("pack")


def main() -> int:
    everything = "--all" in sys.argv
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    trials = Trials(Path(sys.argv[1]))
    emit, check = "kix-opt p.mlir --emit=case -o out", "kix-tune check p.mlir --store out"
    trials.run(problems(), "p.mlir", emit, check, "kix-opt p.mlir --kix-specialize -o out")
    trials.run(problems_to_compile(), "p.mlir", emit)
    if everything:
        trials.run(slow_problems(), "p.mlir", emit, check)

    Path("p.mlir").write_text(problem(X))
    readers = {
        "s.json": [f"{emit} --schedule s.json", "kix-tune import s.json --store out"],
        "case/case.json": ["kix-sim run case --out out", "kix-run time case --device sim"],
        "case/pack.json": ["kix-run pack case --device sim -o out"],
    }
    for file, commands in readers.items():
        trials.run(documents(), file, *commands)
        if everything:
            trials.run(slow_documents(), file, *commands)
    trials.run(yaml(everything), "s.yaml", "kix-tune import s.yaml --store out")
    for command in ("kix-opt", "kix-tune check --store out", "kix-tune import --store out"):
        trials.expect_refusal(f"{command} /dev/zero", "/dev/zero: is over 64 MiB")
    try_runner(trials)
    return 1 if trials.failures else 0


if __name__ == "__main__":
    sys.exit(main())
