"""kix-import on files that are malformed, past a limit, or saved as people save them."""

import os
import resource
import subprocess
import sys

import pytest

from kix.importer import limits
from kix.importer.cli import main
from kix.toolchain import find_tool

MODEL = """\
import sys
import torch
# Größe
size = 3
{top}
class Model(torch.nn.Module):
    def forward(self, x):
        {body}
        return x + 1

def get_inputs():
    return {inputs}

def get_init_inputs():
    return []
"""


def model(top="", body="pass", inputs="[torch.ones(size)]"):
    return MODEL.format(top=top, body=body, inputs=inputs).encode()


@pytest.fixture
def refusal(tmp_path, capsys):
    def run(source, *options):
        path, out = tmp_path / "model.py", tmp_path / "kept.mlir"
        path.write_bytes(source)
        out.write_text("kept")
        assert main([str(path), "-o", str(out), *options]) == 2
        assert out.read_text() == "kept" and len(list(tmp_path.iterdir())) == 2
        printed = capsys.readouterr()
        assert not printed.out and printed.err.count("\n") == 1 and len(printed.err) < 1000
        assert str(path) in printed.err
        return printed.err

    return run


BAD_FILES = {
    "empty": (b"", "does not define Model"),
    "syntax": (model(body="(x"), "model.py:8: "),
    "binary": (bytes(range(256)), "model.py:1: "),
    "utf-16": (model().decode().encode("utf-16"), "model.py:1: "),
    "large": (model(top="#" * limits.MODEL_BYTES), "over the limit of 1 MiB"),
    "brackets": (model(top="(" * 9999), "model.py:5: too many nested"),
    "operators": (model(top="-" * 99999 + "1"), "nests too deeply"),
    "exits": (model(top="sys.exit(0)"), "model.py:5: sys.exit(0)"),
    "exits in forward": (model(body="sys.exit(0)"), "model.py:8: sys.exit(0)"),
    "recurses": (model(body="self(x)"), "RecursionError"),
    "long message": (model(top="raise KeyError('a' * 10**6)"), "KeyError at "),
    "bare tensor": (model(inputs="torch.ones(1, 3)"), "get_inputs must give a list, not a tensor"),
    "endless input": (model(top="a = []; a.append(a)", inputs="a"), "nest too deeply"),
    "sparse": (model(inputs="[torch.ones(3).to_sparse()]"), "no sparse"),
    "no tensor": (model(inputs="[1]"), "gives no tensor"),
    "negative": (model(inputs="[torch.ones(-1)]"), "model.py:12: "),
    "rank": (model(body="x = x[(None,) * 32]"), "a rank of 33 is over the limit of 32 at "),
    "elements": (model(inputs="[torch.ones(2**24, 2**24)]"), "input 1: the shape [16777216, 1"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause_and_place(refusal, name):
    source, complaint = BAD_FILES[name]
    assert complaint in refusal(source)


def test_too_many_ops_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(limits, "OPS", 50)
    for body in ("while True: x = x + 1", "x = x.erfc().erfc()"):
        message = refusal(model(body=body))
        assert "over the limit of 50 ops at " in message and "model.py:8" in message
    monkeypatch.setattr(limits, "PROBLEM_BYTES", 50)
    assert "the problem is over the limit" in refusal(model())


def test_bad_options_are_refused(refusal, tmp_path, capsys):
    assert "no variable depth; its integers are size" in refusal(model(), "--set=depth=3")
    assert "model.py:12" in refusal(model(), "--set=size=-1")
    source = model().replace(
        b"    def forward", b"    def __init__(self): torch.ones(1) * 1j\n    def forward"
    )
    assert "cannot repeat a constructor" in refusal(source, "--constructor")

    path = tmp_path / "model.py"
    path.write_bytes(model())
    os.link(path, tmp_path / "link.py")
    for option in ("--set=size", "--set=size={[]}", f"-o{tmp_path / 'link.py'}"):
        with pytest.raises(SystemExit, match="2"):
            main([str(path), option])
    assert main([str(tmp_path)]) == 2 and main([str(path), f"-o{path / 'below'}"]) == 2
    printed = capsys.readouterr().err
    assert f"cannot read {tmp_path}: " in printed and f"cannot write {path}/below: " in printed
    assert path.read_bytes() == model()


def test_how_a_file_was_saved_changes_nothing(tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    forms = {
        tmp_path: model(),
        folder: b"\xef\xbb\xbf" + model().replace(b"\n", b"\r\n"),
    }
    (folder / "out.mlir").symlink_to("linked.mlir")
    for place, source in forms.items():
        (place / "model.py").write_bytes(source)
        assert main([str(place / "model.py"), "-o", str(place / "out.mlir")]) == 0
    assert "axes(size = 3)" in (tmp_path / "out.mlir").read_text()
    assert (folder / "linked.mlir").read_bytes() == (tmp_path / "out.mlir").read_bytes()


def test_a_table_of_integers_costs_no_more_runs_of_the_file(tmp_path, capsys):
    top = "print('ran'); table = [3] * 500; first, second, third = 4, 5, 6"
    (tmp_path / "model.py").write_bytes(model(top=top))
    assert main([str(tmp_path / "model.py")]) == 0
    assert capsys.readouterr().err.count("ran") == 2


def test_the_program_refuses_within_its_time_and_memory(tmp_path):
    """The fault shows only once the file runs on real tensors, which do not fit."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    (tmp_path / "é.py").write_bytes(model(inputs="[torch.ones(2**32).nonzero().tolist()]"))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    ended = subprocess.run(
        [find_tool("kix-import"), tmp_path / "é.py"],
        env=os.environ | {"KIX_PYTHON": sys.executable, "LC_ALL": "C"},
        preexec_fn=limit,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "é.py:12" in ended.stderr and "memory" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 10
