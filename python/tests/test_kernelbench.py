"""The KernelBench command, on a checkout of a few problems of our own."""

import csv
from pathlib import Path

import pytest
import torch

from kix.kernelbench import table
from kix.kernelbench.__main__ import main
from kix.kernelbench.shrinking import shrink, shrink_keeping_kernels
from kix.kernelbench.stages import Problem

TEMPLATE = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential({layers})

    def forward(self, x):
        return {forward}

batch_size, length = 512, 4096

def get_inputs():
    return [torch.rand(batch_size, 3, length)]

def get_init_inputs():
    return []
"""

MEASURED = """\
level,name,eager_ms,graph_ms,input_bytes,parameter_bytes,output_bytes,conv_rnn_flops,matmul_flops
1,1_plain,9,0.5,25165824,0,25165824,0,0
1,2_dead,0.25,,25165824,0,4,0,3e10
"""


def write_problem(path, forward, layers=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(TEMPLATE.format(forward=forward, layers=layers))
    return path


def test_a_run_writes_the_table_and_resumes(tmp_path, capfd):
    level, out = tmp_path / "KernelBench" / "level1", tmp_path / "out"
    write_problem(level / "1_plain.py", "x.relu()")
    write_problem(level / "2_dead.py", "[x[..., :8].mT @ x, x[0, 0, :8] + 1][1]")
    write_problem(level / "3_constant.py", "x[:, 0] * 0 + 2")
    write_problem(level / "4_=refused.py", "x.lgamma()")
    (tmp_path / "measured.csv").write_text(MEASURED)

    def run(*arguments):
        common = [tmp_path, "-o", out, "--measured", tmp_path / "measured.csv", "--budget=3000"]
        status = main([str(argument) for argument in (*common, *arguments)])
        printed = capfd.readouterr()
        ran = [line.split()[:2] for line in printed.err.splitlines()]
        return status, printed.out, ran

    status, summary, _ = run()
    rows = {row["problem"]: row for row in csv.DictReader((out / "table.csv").open())}
    assert status == 1 and "check: 3 of 4 pass" in summary and "1/4 fail" in summary
    assert "over 2 problems" in summary and "over the 1 not flagged" in summary
    assert [rows[f"1/{n}"]["flag"] for n in (1, 2, 3)] == ["", "rewritten", "constant"]
    assert "aten.lgamma" in rows["1/4"]["error"] and rows["1/2"]["eager_graph_us"] == "250"
    plain = rows["1/1"]
    assert plain["floor_us"] == "16.8" and plain["slowest_family"] == "loop"
    assert float(plain["speedup"]) == pytest.approx(500 / float(plain["estimate_us"]), rel=0.01)

    assert run("1/1", "1/2")[::2] == (0, [])
    write_problem(level / "1_plain.py", "x.abs()")
    assert run("1/1", "--keep")[2] == []
    assert run("1/1", "--stage=import", "--stage=compile")[2] == [
        ["1/1", "import"],
        ["1/1", "compile"],
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("level,name\n1,1_a\n", "no column input_bytes"),
        (MEASURED.replace("0.25", "x"), ":3: expected"),
    ],
)
def test_bad_measurements_are_refused(tmp_path, capsys, text, complaint):
    write_problem(tmp_path / "KernelBench" / "level1" / "1_plain.py", "x")
    (tmp_path / "measured.csv").write_text(text)
    with pytest.raises(SystemExit) as ended:
        main([str(tmp_path), f"-o={tmp_path / 'out'}", f"--measured={tmp_path / 'measured.csv'}"])
    assert ended.value.code == 2 and complaint in capsys.readouterr().err


def test_an_estimate_that_the_card_cannot_reach_is_reported():
    def row(number, us, size=3e9, flops=0, has_f16=False):
        work = {"bytes": size, "convolution_flops": flops, "matmul_flops": 0}
        estimate = {"status": "passed", "us": us, "launches": 1, "work": work, "has_f16": has_f16}
        return table.make_row(
            Problem(1, number, Path("a"), Path(), 1), {"estimate": estimate}, None
        )

    summary = table.summary([row(1, 1100), row(2, 950), row(3, 850)])
    assert summary.endswith("floors: 2, the least at 0.85; beyond the card's peak rates: 1/3")
    convolutions = [row(1, 700, 0, 400e9, has_f16=True), row(2, 700, 0, 400e9)]
    assert table.impossible(convolutions) == ["1/2"]


def test_cells_stay_text():
    assert "'=1+1" in table.as_csv([{"problem": "1/1", "name": "=1+1"}])


def test_shrinking_keeps_the_model_valid(tmp_path):
    path = write_problem(tmp_path / "model.py", "x.unflatten(2, (61, -1)) + 1")
    path.write_text(path.read_text().replace("4096", "61 * 64").replace("512", "4096"))
    size, cost = shrink(path, 50_000)
    file = size.file(path)
    assert cost <= 50_000 and file.model()(*size.inputs(file)).numel() > 0


def test_widths_that_a_model_spells_out_shrink(tmp_path):
    layers = "nn.Conv1d(3, 1024, 1), nn.Conv1d(1024, 512, 1)"
    path = write_problem(tmp_path / "model.py", "self.layers(x)", layers)
    size, cost = shrink(path, 5_000)
    file = size.file(path)
    assert cost <= 25_000 and size.width_divisor == 8
    with torch.no_grad():
        assert file.model()(*size.inputs(file)).shape[1] == 64


def test_a_schedule_check_halves_the_batch_and_keeps_layers_wide(tmp_path):
    path = write_problem(tmp_path / "model.py", "self.layers(x)", "nn.Linear(length, length)")
    assert shrink_keeping_kernels(path, 10**10).settings == {}
    assert shrink_keeping_kernels(path, 10**9).settings == {"batch_size": 256}
    assert shrink_keeping_kernels(path, 1).settings == {"batch_size": 1, "length": 1024}
