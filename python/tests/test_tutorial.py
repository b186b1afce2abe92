"""docs/tutorial.md, block by block, on the stand-in driver."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from kix.toolchain import find_tool

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_runs(private_files, gpu, monkeypatch, tmp_path):
    # The stand-in simulates every timed run, so the model and the budget are made small.
    text = TUTORIAL.read_text().replace("= 4096, 1024", "= 2, 4").replace("2m", "0s")
    (_, model), *steps = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    Path("model.py").write_text(model)
    monkeypatch.setenv("PATH", str(find_tool("kix-tune").parent), prepend=os.pathsep)
    monkeypatch.setenv("KIX_PYTHON", sys.executable)
    monkeypatch.setenv("KIX_CUDA_LIBRARIES", str(gpu.path.parent))
    monkeypatch.syspath_prepend(tmp_path)
    for owner in (torch.Tensor, torch.nn.Module):
        monkeypatch.setattr(owner, "cuda", lambda self: self)

    namespace = {}
    for language, code in steps:
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)
            continue
        if Path("tuned.py").exists():
            importlib.invalidate_caches()
            vars(importlib.import_module("tuned")).update(gpu.patches())
        exec(code, namespace)

    assert "standalone" in namespace
    assert "<svg" in Path("report.html").read_text()
    assert "class ModelNew" in Path("solution.py").read_text()
    submission = Path("submission.yaml").read_text()
    assert "eager-graph" in submission and "kix_timing_eager_kernelbench" in submission
