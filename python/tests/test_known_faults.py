"""Inputs on which tensor compilers are known to go wrong, compiled and run on the simulator."""

import functools
import json

import pytest
import torch
import torch.nn.functional as F
from runners import Function
from torch import inf, nan, ones, tensor

from kix.importer import import_module
from kix.kernelbench.comparison import compare, simulate, write_tensors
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


def check_against_pytorch(function, *inputs):
    """Under the default policy, at sizes at which the fast families take over."""
    module, runner = Function(function), functools.partial(simulate, precision="eager")
    compare(module, inputs, import_module(module, inputs), runner, "eager")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_rows_that_are_not_aligned(check):
    check(torch.matmul, [ones(2, 5), torch.arange(15.0).view(5, 3)], [[[30, 35, 40]] * 2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_slices_that_start_off_alignment(dtype):
    def use(a, b, image, weight):
        product = a[1:, 1:65] @ b[:64, 3:]
        return product, a[:, 1:].softmax(1), F.conv2d(image[..., 1:], weight, padding=1)

    shapes = (131, 72), (67, 80), (2, 16, 9, 20), (24, 16, 3, 3)
    check_against_pytorch(use, *(torch.randn(shape, dtype=dtype) for shape in shapes))


def test_extents_of_0_and_1(check):
    check(
        lambda a, b, c: (a.sum(1), a.mean(1), a @ b, c.t().reshape(-1)),
        [ones(2, 0), ones(0, 3), tensor([[1.0, 2, 3, 4]])],
        [[0, 0], [nan, nan], [[0] * 3] * 2, [1, 2, 3, 4]],
    )


def test_empty_batches_and_single_elements():
    def use(empty, one, weight):
        attend = F.scaled_dot_product_attention
        return [
            *(F.conv2d(empty, weight), empty.softmax(1), F.max_pool2d(empty, 1), empty.cumsum(0)),
            *(F.conv2d(one, weight, padding=1), attend(one, one, one), one.sum(0).cumsum(-1)),
            *(torch.cat([empty, one]), F.layer_norm(one, [1]), empty.prod(0), one.argmax(2)),
        ]

    check_against_pytorch(use, ones(0, 3, 1, 1), torch.randn(1, 3, 1, 1), torch.randn(1, 3, 1, 1))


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


def test_nan_survives_every_kind_of_maximum():
    def use(x, weight, bias):
        image = F.conv2d(x.nan_to_num(), weight, bias).relu()
        rows = x.view(2, -1)
        return [
            *(F.max_pool2d(image, 2), image.amax(1), image.amin((2, 3)), F.max_pool2d(x, 3, 2, 1)),
            *(rows.amax(1), rows.amin(0), rows.argmax(1), rows.cummax(1).values, rows.softmax(1)),
            *(x.half().amax(1), x.bfloat16().relu(), F.hardtanh(x), torch.minimum(x, x.flip(0))),
        ]

    x, bias = torch.randn(2, 16, 18, 18), torch.randn(32)
    x[1, 9, 7, 5] = bias[5] = nan
    check_against_pytorch(use, x, torch.randn(32, 16, 3, 3), bias)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_with_whole_tiles_masked(dtype):
    def attend(q, k, v, mask):
        by_hand = (q @ k.mT / 8).masked_fill(~mask, -inf).softmax(-1) @ v
        return F.scaled_dot_product_attention(q, k, v, mask), by_hand

    mask = torch.arange(300) >= 3 * torch.arange(130)[:, None]
    q, k, v = (torch.randn(1, 1, length, 64, dtype=dtype) for length in (130, 300, 300))
    check_against_pytorch(attend, q, k, v, mask)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_products_keep_the_range_of_fp32(scale):
    def use(a, b, image, weight):
        return a @ b, (a @ b).relu() @ (b.T / scale), F.conv2d(image, weight)

    shapes = (128, 192), (192, 128), (2, 32, 12, 12), (32, 32, 3, 3)
    check_against_pytorch(use, *(torch.rand(shape) * scale for shape in shapes))


def test_halves_are_summed_in_fp32(check):
    def total(a):
        rows = a[None]
        return a @ a.T, a.mean(1), F.avg_pool1d(rows, 3000), F.conv1d(rows[:, :1], rows[:, :1])

    expected = [torch.full((16, 16), 3000), [1] * 16, [[[1]] * 16], [[[3000]]]]
    check(total, [ones(16, 3000, dtype=torch.float16)], expected)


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
        (lambda x, w: F.conv2d(x, w, padding=1), [(33, 64, 1024, 1024), (64, 64, 3, 3)]),
        (lambda x: F.max_pool2d(x, 3, 1, 1), [(70000, 1, 176, 176)]),
        (lambda x: x.cumsum(1), [(32769, 65536)]),
        (lambda x: F.scaled_dot_product_attention(x, x, x), [(70000, 4, 128, 64)]),
    ],
    ids=["batch", "transpose", "reduction", "matmul", "convolution", "pool", "scan", "attention"],
)
def test_large_launches_stay_in_bounds(function, shapes, tmp_path):
    """The timing model runs the first and last CTAs, and checks each address and the grid."""
    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(shape) for shape in shapes]
    (tmp_path / "problem.mlir").write_text(import_module(Function(function), inputs).text)
    run_tool("kix-opt", tmp_path / "problem.mlir", "--emit=case", "-o", tmp_path / "case")
    assert json.loads(run_tool("kix-sim", "time", tmp_path / "case", "--json"))["us"] > 0


def test_the_right_elements_are_read_past_2_to_the_31(tmp_path):
    def pick(x, rows):
        return x[-2:, -3:] + 1, x[::4096, -1].sum(), x[rows, -1]

    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(32769, 65536, dtype=torch.int8), torch.empty(2, dtype=torch.int32)]
    (tmp_path / "problem.mlir").write_text(import_module(Function(pick), inputs).text)
    run_tool("kix-opt", tmp_path / "problem.mlir", "--emit=case", "-o", tmp_path)
    with (tmp_path / "input_1.bin").open("wb") as sparse:
        sparse.seek(32769 * 65536 - 3)
        sparse.write(bytes([3, 5, 7]))
    write_tensors(tmp_path, {"input_2": tensor([32768, 0], dtype=torch.int32)})
    expected = {
        "out_1": tensor([[1, 1, 1], [4, 6, 8]], dtype=torch.int8),
        "out_2": tensor(7),
        "out_3": tensor([7, 0], dtype=torch.int8),
    }
    write_tensors(tmp_path, expected)
    case = json.loads((tmp_path / "case.json").read_text())
    for name, buffer in case["buffers"].items():
        if buffer["role"] != "scratch":
            buffer["after" if name in expected else "before"] = f"{name}.bin"
    (tmp_path / "case.json").write_text(json.dumps(case))
    report = json.loads(run_tool("kix-sim", "run", tmp_path, "--json"))
    assert (report["status"], report["buffers_compared"]) == ("passed", 3)
