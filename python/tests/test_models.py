"""Whole models, from PyTorch to PTX on the simulator, against PyTorch in float64."""

import functools
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from models import MODELS
from runners import Holder
from torch import nn

from kix.importer import Imported, import_module
from kix.kernelbench.comparison import compare, perturb, simulate

PROBLEMS = Path(__file__).parents[2] / "problems"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, dtype):
    torch.manual_seed(0)
    module, inputs = MODELS[name]()
    perturb(module)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    compare(module.to(dtype), inputs, import_module(module, inputs))


def check_problem(name, axes, module, *shapes):
    torch.manual_seed(0)
    perturb(module)
    settings = [f"--set={axis}={value}" for axis, value in axes.items()]
    problem = Imported((PROBLEMS / f"{name}.mlir").read_text())
    runner = functools.partial(simulate, options=settings)
    compare(module, [torch.randn(shape) for shape in shapes], problem, runner)


def test_conv_transposed_1d():
    axes = dict(batch_size=1, in_channels=5, out_channels=11, kernel_size=4, length=37)
    layer = nn.ConvTranspose1d(5, 11, 4, bias=False)
    module = Holder(lambda m, x: m.conv1d_transpose(x), conv1d_transpose=layer)
    check_problem("conv_transposed_1d", axes, module, (1, 5, 37))


def test_densenet121_transition():
    axes = dict(batch_size=3, num_input_features=5, num_output_features=7, height=9, width=11)
    layers = nn.Sequential(
        nn.BatchNorm2d(5), nn.ReLU(), nn.Conv2d(5, 7, 1, bias=False), nn.AvgPool2d(2)
    )
    module = Holder(lambda m, x: m.transition(x), transition=layers)
    check_problem("densenet121_transition", axes, module, (3, 5, 9, 11))


def test_gru_hidden():
    axes = dict(seq_len=5, batch_size=3, input_size=7, hidden_size=13, num_layers=2)
    module = Holder(lambda m, x, h: m.gru(x, h)[1], gru=nn.GRU(7, 13, 2))
    check_problem("gru_hidden", axes, module, (5, 3, 7), (2, 3, 13))


def test_netvlad_ghost():
    def forward(m, x):
        logits = m.batch_norm(x.flatten(0, 1) @ m.clusters)
        a = logits.softmax(1)[:, :5].unflatten(0, x.shape[:2])
        residual = x.mT @ a - a.sum(1, keepdim=True) * m.clusters2
        return F.normalize(F.normalize(residual).flatten(1))

    axes = dict(batch_size=3, num_features=7, feature_size=19, num_clusters=5, ghost_clusters=2)
    clusters, centres = nn.Parameter(torch.randn(19, 7)), nn.Parameter(torch.randn(1, 19, 5))
    module = Holder(forward, clusters=clusters, clusters2=centres, batch_norm=nn.BatchNorm1d(7))
    check_problem("netvlad_ghost", axes, module, (3, 7, 19))


def test_relu_self_attention():
    def forward(m, x):
        q, k, v = m.c_attn(x).unflatten(2, (3, 3, 5)).permute(2, 0, 3, 1, 4)
        return ((q @ k.mT / 5**0.5).tril().relu() @ v).transpose(1, 2).flatten(2)

    axes = dict(batch_size=2, max_seqlen=13, n_embd=15, n_head=3)
    module = Holder(forward, c_attn=nn.Linear(15, 45), c_proj=nn.Linear(15, 15))
    check_problem("relu_self_attention", axes, module, (2, 13, 15))
