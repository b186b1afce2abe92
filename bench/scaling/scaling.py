"""Measures how the compiler's time and memory grow with a network's op count.

    python3 bench/scaling/scaling.py [--emit tile] OPS...

The network repeats a dense convolutional block and a transformer block, so that it has the
normalisations, concatenations, views and residual sums of KernelBench's largest models.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHANNELS, GROWTH, DENSE_LAYERS = 64, 32, 6


class Network:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.ops = 0

    def define(self, text: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = kix.{text}")
        return f"%v{len(self.lines) - 1}"

    def op(self, text: str) -> str:
        self.ops += 1
        return self.define(text)

    def weight(self, *shape: int) -> str:
        return self.define(f'parameter "p{len(self.lines)}" f32{list(shape)}')

    def convolution(self, x: str, inputs: int, outputs: int, size: int) -> str:
        x = self.op(f"batch_norm({x}, {self.weight(inputs)}, {self.weight(inputs)})")
        x = self.op(f"elementwise relu({x})")
        weight = self.weight(outputs, inputs, size, size)
        return self.op(f"conv({x}, {weight}, padding = {size // 2})")

    def dense_block(self, x: str) -> str:
        features, channels = [x], CHANNELS
        for _ in range(DENSE_LAYERS):
            features.append(self.convolution(x, channels, GROWTH, 3))
            channels += GROWTH
            x = self.op(f"cat({', '.join(features)}, axis = 1)")
        return self.convolution(x, channels, CHANNELS, 1)

    def linear(self, x: str) -> str:
        return self.op(f"linear({x}, {self.weight(CHANNELS, CHANNELS)}, {self.weight(CHANNELS)})")

    def transformer_block(self, x: str) -> str:
        x = self.op(f"reshape({x}, shape = [8, 1, {CHANNELS}, 256])")
        x = self.op(f"permute({x}, order = [0, 1, 3, 2])")
        normed = self.op(f"layer_norm({x}, {self.weight(CHANNELS)}, {self.weight(CHANNELS)})")
        mixed = self.op(f"attention({', '.join(self.linear(normed) for _ in range(3))})")
        x = self.op(f"elementwise add({x}, {self.linear(mixed)})")
        hidden = self.op(f"elementwise gelu({self.linear(x)})")
        x = self.op(f"elementwise add({x}, {self.linear(hidden)})")
        x = self.op(f"permute({x}, order = [0, 1, 3, 2])")
        return self.op(f"reshape({x}, shape = [8, {CHANNELS}, 16, 16])")


def problem_with(ops: int) -> tuple[str, int]:
    network = Network()
    x = network.define(f"input f32[8, {CHANNELS}, 16, 16]")
    while network.ops < ops:
        x = network.transformer_block(network.dense_block(x))
    body = "\n".join(network.lines)
    return f"kix.problem @network version 1 {{\n{body}\nkix.output {x}\n}}\n", network.ops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", type=int, nargs="+")
    parser.add_argument("--emit", default="cubin", choices=["tile", "cubin"])
    options = parser.parse_args()
    print("| ops | processor time | for each op | peak memory |\n|---|---|---|---|")
    for wanted in options.ops:
        text, ops = problem_with(wanted)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "network.mlir"
            file.write_text(text)
            child = subprocess.Popen(["kix-opt", file, f"--emit={options.emit}", "-o", os.devnull])
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            return 1
        seconds, mebibytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024
        print(f"| {ops:,} | {seconds:.1f} s | {1000 * seconds / ops:.1f} ms | {mebibytes:,} MiB |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
