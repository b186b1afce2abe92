"""What the importer's tests share."""

import json
import subprocess
import tempfile
from pathlib import Path

import torch

from kix.kernelbench.comparison import read_tensors, write_tensors
from kix.toolchain import find_tool


def reference(problem, ports, axes=()):
    tool = find_tool("kix-opt").parents[1] / "test" / "bin" / "run-reference"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_tensors(folder, ports)
        ended = subprocess.run([tool, problem, folder, *axes], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return read_tensors(folder / "out", json.loads(ended.stdout))


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)
