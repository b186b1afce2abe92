"""The Python launcher on cases that an H100 has run."""

import json
from pathlib import Path

import pytest
import torch

from kix import launcher

CASES = Path(__file__).resolve().parents[2] / "test" / "data" / "h100" / "conformance"
CPU = torch.device("cpu")


def load(name, change=lambda launch: None):
    """Gives the program, its operands, and the bytes that the card left in them."""
    folder = CASES / name
    case = json.loads((folder / "case.json").read_text())
    change(case["launches"][0])
    operands, expected = [], []
    for buffer in case["buffers"].values():
        buffer["role"] = "state"
        raw = torch.full((launcher._bytes_of(buffer),), buffer.get("fill", 0), dtype=torch.uint8)
        if "before" in buffer:
            raw.numpy()[:] = memoryview((folder / buffer["before"]).read_bytes())
        operands.append(raw)
        expected.append("after" in buffer and (folder / buffer["after"]).read_bytes())
    ptx = (folder / "kernel.ptx").read_text()
    return launcher.KixGpuProgram(case, [], ptx, b""), operands, expected


@pytest.mark.parametrize(
    "name", ["multicast", "dependent-launch", "grid-flags", "tma-load-1d", "tma-store-5d"]
)
def test_gives_what_the_card_gave_at_any_addresses(gpu, name):
    program, first, expected = load(name)
    for operands in (first, load(name)[1]):
        program.call(operands, CPU)
        for operand, wanted in zip(operands, expected, strict=True):
            assert not wanted or operand.numpy().tobytes() == wanted


def test_a_tensor_map_is_encoded_only_when_its_tensor_moves(gpu):
    program, operands, _ = load("multicast")
    before = gpu.count("maps")
    program.call(operands, CPU)
    program.call([operands[0], *(operand.clone() for operand in operands[1:])], CPU)
    assert gpu.count("maps") == before + 1


def test_a_grid_that_cannot_be_resident_is_refused(gpu):
    program, operands, _ = load("grid-flags", lambda launch: launch.update(grid=[9999, 1, 1]))
    with pytest.raises(RuntimeError, match="must all run at once"):
        program.call(operands, CPU)


def test_another_architecture_is_refused_by_name(gpu, monkeypatch):
    monkeypatch.setenv("KIX_STAND_IN_CARDS", "a100")
    with pytest.raises(RuntimeError, match=r"a100 stand-in \(sm_80\)"):
        load("multicast")[0].load(CPU)


def test_dropped_programs_are_unloaded_unless_a_graph_holds_them(gpu):
    kept = load("multicast")[0]
    kept.load(CPU)
    before = gpu.count("modules")
    for _ in range(20):
        program, operands, _ = load("multicast")
        program.call(operands, CPU)
    assert gpu.count("modules") <= before + 1

    gpu.capture(lambda: program.call(operands, CPU))
    program = load("multicast")[0]
    program.load(CPU)
    assert gpu.count("modules") == before + 2
