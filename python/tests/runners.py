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


class Holder(torch.nn.Module):
    """Gives modules and parameters their keys, and a forward."""

    def __init__(self, forward, **members):
        super().__init__()
        self.function = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)
