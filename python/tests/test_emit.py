"""kix-tune emit and kix.tune: from a model to a file that users can take away."""

import ast
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kix
from kix.draws import record_constructor
from kix.importer import ModelFile
from kix.importer.cli import main as import_command
from kix.toolchain import ToolError, run_tool

pytestmark = pytest.mark.usefixtures("private_files")

PROBLEMS = Path(__file__).resolve().parents[2] / "problems"

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.unused = nn.Linear(3, 3)
        self.layers = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width))
        nn.init.xavier_normal_(self.layers[0].weight)
        self.gain = nn.Parameter(torch.randn(width) * 0.5)
        self.register_buffer("ramp", torch.arange(width) / width, persistent=False)

    def forward(self, x, scale):
        return self.layers(x) * self.gain * scale + self.ramp

batch_size, width = 4, 6

def get_inputs():
    return [torch.rand(batch_size, width), 3.0]

def get_init_inputs():
    return [width]
"""


def emit(gpu, problem, *options):
    """Loads the file as KernelBench does: executed with no __file__."""
    run_tool("kix-tune", "emit", problem, "-o", "emitted.py", *options)
    namespace = {}
    exec(Path("emitted.py").read_text(), namespace)
    namespace.update(gpu.patches())
    return namespace


def seeded(construct, *arguments):
    torch.manual_seed(42)
    return construct(*arguments)


def test_model_new_repeats_the_originals_draws(gpu):
    Path("model.py").write_text(MODEL)
    file = ModelFile(Path("model.py"))
    assert import_command(["model.py", "-o", "model.mlir"]) == 0
    emitted = emit(gpu, "model.mlir", "--format=kernelbench")

    original, new = seeded(file.model), seeded(emitted["ModelNew"], *file.init_inputs())
    assert list(new.state_dict()) == list(original.state_dict())
    assert_close(new.state_dict(), original.state_dict(), atol=0, rtol=0)
    inputs = file.inputs()
    assert_close(new(*inputs), original(*inputs), atol=1e-4, rtol=1e-4)
    assert_close(new.state_dict(), original.state_dict())

    with pytest.raises(ValueError, match="was compiled for"):
        new(torch.rand(5, 6), 3.0)
    with pytest.raises(ValueError, match="must be"):
        new.double()(*inputs)
    with pytest.raises(RuntimeError, match="no eval mode"):
        new.eval()(*inputs)
    with pytest.raises(ToolError, match="which is an input"):
        run_tool(
            "kix-tune", "emit", "model.mlir", "--format=torch", "--model=model.py", "-omodel.py"
        )


@pytest.mark.parametrize(
    "code", ["print(1)", "torch.ops.aten.from_file.default('cpu')", "t0.__class__", "float('a b')"]
)
def test_a_problem_brings_no_code_of_its_own_into_the_file(code):
    problem = "kix.problem @p version 1 {\n%x = kix.input f32[2] uniform(0, 1)\nkix.output %x\n}\n"
    Path("p.mlir").write_text(f"{problem}// constructor: {code}\n")
    with pytest.raises(ToolError, match="p.mlir:5: the note on the constructor uses"):
        run_tool("kix-tune", "emit", "p.mlir", "--format=torch", "-o", "emitted.py")


def test_a_written_problem_gives_its_layers_draws_and_constants(gpu):
    axes = ["batch_size=1", "max_seqlen=8", "n_embd=16", "n_head=2"]
    options = ["--format=torch", *(f"--set={axis}" for axis in axes)]
    new = seeded(emit(gpu, PROBLEMS / "relu_self_attention.mlir", *options)["CompiledModel"])

    torch.manual_seed(42)
    original = nn.ModuleDict({"c_attn": nn.Linear(16, 48), "c_proj": nn.Linear(16, 16)})
    original.register_buffer("bias", torch.ones(8, 8).tril().view(1, 1, 8, 8))
    assert_close(new.state_dict(), original.state_dict(), atol=1e-7, rtol=0)
    x = torch.rand(1, 8, 16)
    q, k, v = original["c_attn"](x).view(1, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
    expected = ((q @ k.mT / 8**0.5).tril().relu() @ v).transpose(1, 2).reshape(1, 8, 16)
    assert_close(new(x), expected, atol=1e-4, rtol=1e-4)

    source = Path("emitted.py").read_text()
    assert not re.search(r"\b(try|except|pass|threading|__file__)\b", source)
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert not [node for node in imports if "kix" in ast.unparse(node)]


def test_a_recorded_constructor_makes_the_same_weights():
    def construct():
        layers = [nn.GRU(3, 4), nn.Embedding(5, 4, padding_idx=1), nn.MultiheadAttention(4, 2)]
        model = nn.ModuleList(layers)
        nn.init.orthogonal_(model[0].weight_hh_l0)
        nn.init.trunc_normal_(model[0].weight_ih_l0)
        model[0].bias_hh_l0.data[4:8] = torch.tensor([1, 2, 3, -torch.inf])
        return model

    recorded = record_constructor(construct)
    namespace = {"torch": torch}
    seeded(exec, "\n".join(recorded["lines"]), namespace)
    weights = {weight["name"]: eval(weight["value"], namespace) for weight in recorded["weights"]}
    assert_close(weights, dict(seeded(construct).state_dict()), atol=0, rtol=0)


def test_tuning_records_a_winner_that_later_compiles_use():
    module, x = nn.Softmax(dim=1), torch.randn(8, 40)
    tuned = kix.tune(module, x, budget=10, device="sim", store="store")
    assert tuned.tuning["estimated"]
    comparisons = tuned.tuning["check"]["checks"][0]["result"]["comparisons"]
    assert "example 1" in [comparison["inputs"] for comparison in comparisons]
    assert_close(tuned(x), module(x))
    winner = kix.compile(module, x, device="sim", schedule=tuned.tuning["schedule"])
    assert tuned.prepare(x).schedule == winner.prepare(x).schedule
    options = ["--format=torch", "--store=store", "-o", "emitted.py"]
    assert "the recorded winner" in run_tool("kix-tune", "emit", tuned.tuning["file"], *options)
