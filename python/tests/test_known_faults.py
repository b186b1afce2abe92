"""Inputs on which tensor compilers are known to go wrong, compiled and run on the simulator."""

import json

import pytest
import torch
import torch.nn.functional as F
from runners import Function
from torch import inf, nan, ones, tensor

from kix.importer import import_module
from kix.kernelbench.comparison import simulate
from kix.toolchain import run_tool


@pytest.fixture
def check(tmp_path):
    def compare_exactly(function, inputs, expected):
        (tmp_path / "problem.mlir").write_text(import_module(Function(function), inputs).text)
        ports = {f"input_{n + 1}": x for n, x in enumerate(inputs)}
        results = simulate(tmp_path / "problem.mlir", ports)
        for (name, result), values in zip(sorted(results.items()), expected, strict=True):
            wanted = torch.as_tensor(values, dtype=result.dtype)
            torch.testing.assert_close(result, wanted, rtol=2e-7, atol=0, equal_nan=True, msg=name)

    return compare_exactly


def test_rows_that_are_not_aligned(check):
    check(torch.matmul, [ones(2, 5), torch.arange(15.0).view(5, 3)], [[[30, 35, 40]] * 2])


def test_extents_of_0_and_1(check):
    check(
        lambda a, b, c: (a.sum(1), a.mean(1), a @ b, c.t().reshape(-1)),
        [ones(2, 0), ones(0, 3), tensor([[1.0, 2, 3, 4]])],
        [[0, 0], [nan, nan], [[0] * 3] * 2, [1, 2, 3, 4]],
    )


def test_an_update_reads_nothing_that_it_has_overwritten(tmp_path):
    module = Function(lambda x: module.total.add_(module.total.flip(0)) + x)
    module.register_buffer("total", torch.arange(3000.0))
    (tmp_path / "problem.mlir").write_text(import_module(module, [ones(1)]).text)
    results = simulate(tmp_path / "problem.mlir", {"input_1": ones(1), "total": module.total})
    assert results["total"].eq(2999).all() and results["out"].eq(3000).all()


def test_max_and_relu_keep_nan(check):
    check(
        lambda x: (x.relu(), x.max(), x.argmin(), F.max_pool1d(x[None], 2), x.clamp(0, 1)),
        [tensor([-2, nan, 5])],
        [[0, nan, 5], nan, 1, [[nan]], [0, nan, 1]],
    )


def test_average_pooling_with_ceil_mode(check):
    check(
        lambda x: (
            F.avg_pool1d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool1d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool1d(x[:, :3], 2, 2, 1, ceil_mode=True),
        ),
        [tensor([[2.0, 4, 6, 8, 10, 12]])],
        [[[2, 6, 10, 6]], [[3, 6, 10, 12]], [[1, 5]]],
    )


def test_rows_that_are_masked(check):
    def masked(x, q, v, mask):
        return x[:2].softmax(0), x.softmax(0), F.scaled_dot_product_attention(q, q, v, mask)

    x, mask = tensor([-inf] * 5000 + [0, 0]), tensor([[True, True], [False, False]])
    expected = [[nan, nan], [0] * 5000 + [0.5, 0.5], [[3], [0]]]
    check(masked, [x, ones(2, 1), tensor([[2.0], [4]]), mask], expected)


def test_precision_is_not_lowered(check):
    check(
        lambda a, b, halves: (a @ b, halves.sum(), halves.cumsum(0)[-1]),
        [torch.full((64, 512), 1 + 3 / 4096), ones(512, 64), ones(3000, dtype=torch.float16)],
        [torch.full((64, 64), 512.375), 3000, 3000],
    )


def test_variance_survives_a_large_mean(check):
    check(lambda x: x.var(correction=0), [tensor([1e6 - 1, 1e6 + 1] * 64)], [1])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.bmm, [(70000, 2, 3), (70000, 3, 2)]),
        (lambda x: x.T.flip(0) + 1, [(32769, 65536)]),
        (lambda x: x.softmax(0), [(32769, 65536)]),
        (torch.matmul, [(32769, 65536), (65536, 16)]),
    ],
    ids=["large_batch", "transpose", "reduction", "contraction"],
)
def test_large_launches_stay_in_bounds(function, shapes, tmp_path):
    """The timing model runs the first and last CTAs, and checks each address and the grid."""
    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(shape) for shape in shapes]
    (tmp_path / "problem.mlir").write_text(import_module(Function(function), inputs).text)
    run_tool("kix-opt", tmp_path / "problem.mlir", "--emit=case", "-o", tmp_path / "case")
    assert json.loads(run_tool("kix-sim", "time", tmp_path / "case", "--json"))["us"] > 0
