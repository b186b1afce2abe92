"""Runs a compiled program on CPU tensors, by executing its PTX in kix-sim."""

import copy
import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from kix.launcher import KixProgram
from kix.toolchain import run_tool


class SimulatorFault(RuntimeError):
    """The simulator found a bad access, a race or a deadlock in a kernel."""


class SimulatedProgram(KixProgram):
    def __init__(self, case: dict[str, Any], updated: Collection[str], ptx: str) -> None:
        super().__init__(case, updated)
        self._ptx = ptx
        self._written = {*updated, *self.outputs}

    def run(self, tensors: list[torch.Tensor], addresses: list[int], device: torch.device) -> None:
        contents = {
            name: tensor.detach().view(-1).as_strided((tensor.numel(),), (1,)).view(torch.uint8)
            for name, tensor in zip(self.tensor_names, tensors, strict=True)
            if tensor.numel()
        }
        with tempfile.TemporaryDirectory(prefix="kix-") as temporary:
            folder = Path(temporary)
            self._write_case(folder, contents)
            report = json.loads(
                run_tool("kix-sim", "run", folder, "--out", folder / "out", "--json")
            )
            if report["status"] != "passed":
                raise SimulatorFault(f"the simulator stopped a kernel: {report}")
            for name in self._written & contents.keys():
                result = bytearray((folder / "out" / f"{name}.bin").read_bytes())
                contents[name].data.copy_(torch.frombuffer(result, dtype=torch.uint8))

    def _write_case(self, folder: Path, contents: dict[str, torch.Tensor]) -> None:
        buffers = copy.deepcopy(self.buffers)
        for index, name in enumerate(self.operands + self.seeds):
            if name in contents:
                buffers[name]["before"] = f"{index}.bin"
                contents[name].numpy().tofile(folder / f"{index}.bin")
        (folder / "kernel.ptx").write_text(self._ptx, encoding="utf-8")
        (folder / "case.json").write_text(json.dumps({**self.case, "buffers": buffers}))
