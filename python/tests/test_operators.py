"""Each group of operators, imported and run on the float64 reference, must match PyTorch.

This ties the importer and the reference to PyTorch; C++ tests tie the compiler to the reference.
"""

import pytest
import torch
import torch.nn.functional as F
from runners import Function, reference
from torch import nn

from kix.importer import UnsupportedError, import_module
from kix.kernelbench.comparison import MismatchError, compare, perturb

CASES = {}


def case(*inputs):
    """A tuple stands for normal numbers of that shape."""

    def register(function):
        CASES[function.__name__] = (function, inputs)
        return function

    return register


@case((3, 5))
def activations(x):
    plain = "relu relu6 gelu silu mish selu hardswish hardsigmoid logsigmoid softsign tanhshrink"
    return [getattr(F, name)(4 * x) for name in plain.split()] + [
        *(F.gelu(x, approximate="tanh"), F.elu(x, 0.3), F.celu(x, 0.7), F.softplus(9 * x, 2, 5)),
        *(F.leaky_relu(x, 0.2), F.hardtanh(x, -0.5, 0.2), F.threshold(x, 0.1, 7), F.hardshrink(x)),
        *(F.softshrink(x), F.glu(x[:, :4]), F.prelu(x, x[0]), F.prelu(x, x[0, :1])),
    ]


@case((3, 5), (5,))
def arithmetic(x, y):
    return [
        *(torch.add(x, y, alpha=2), 1 - x, 2 / x, x**3, 2**x, x.square(), x // y, x % y, x.fmod(y)),
        *(x.clamp(min=0.1), x.clamp(y, y + 1), torch.max(x, y), torch.lerp(x, y, 0.3), x.sinh()),
        *(torch.addcmul(x, x, y, value=2), torch.where(x > y, 1.0, 0.0), x.erfc(), x.abs().log10()),
        *(torch.nan_to_num(x.sqrt()), x.round(decimals=1), x.log().isfinite(), x.atan2(y)),
        *(x.cosh(), x.asinh(), x.tanh().asin(), x.tanh().acos(), x.sin().atanh(), x.xlogy(y)),
        *(x.logaddexp(y), x.sigmoid().logit(), x.frac(), x.hypot(y), (x.abs() + 1).acosh()),
        *((1e30 * x).hypot(y), x.log().hypot(y / 0), (x + 4).erfc().log(), (x / 0).erfc()),
        *(x.sgn(), x.copysign(y), x.sqrt().fmax(y), x.fmin(y.log()), F.rrelu(x)),
    ]


@case(torch.arange(-6, 6).view(3, 4), torch.tensor([True, False, True, True]), (3, 4))
def integers_and_masks(n, mask, x):
    return [
        *(n // 4, n % -4, n / 4, n * 0.5, n & 5, n.div(4, rounding_mode="trunc"), n.int() + 1),
        *(~mask, mask & (n > 0), torch.logical_or(n, x), x * mask, x.masked_fill(mask, -torch.inf)),
        *(
            mask.sum(),
            n.int().cumsum(1, dtype=torch.int32),
            (n > 4).any(1),
            n.all(),
            (3 * x).long(),
        ),
        *(F.one_hot(n.abs(), 7), n.to(torch.uint8).float(), x.ge(0).type_as(x)),
        *(n << 3, n >> 1, n.int() >> n.abs().int(), n @ n.T, n @ n[0]),
    ]


@case((2, 3, 4, 6))
def views(x):
    return [
        *(x.flatten(1), x.unflatten(3, (2, 3)), x[:, None, ..., -1], x[1, ::2, -3:9], x.mT),
        *(*x.chunk(4, 3), *x.split([1, 3], 2), *x.unbind(0), x.movedim(0, 2), x.narrow(3, -4, 2)),
        *(x[:, :1].expand(5, -1, 7, -1, -1), x.unfold(3, 3, 2), x.diagonal(1, 3, 1), x[0, 0].T),
        *(x.diagonal(-2, 2, 3), F.pixel_shuffle(x.view(2, 4, 3, 6), 2), F.pixel_unshuffle(x, 2)),
        *(F.channel_shuffle(x.view(2, 6, 4, 3), 2), F.unfold(x, 2, padding=1, stride=2)),
        x[1].as_strided((3, 4), (2, 5)),
    ]


@case((2, 3, 4, 5))
def copies(x):
    modes = ("constant", "reflect", "replicate", "circular")
    return [F.pad(x, (1, 2, 2, 0), mode) for mode in modes] + [
        *(F.pad(x, (-1, 2, 1, -2), value=3), torch.cat([x, x[:, :1].double()], 1), x.flip(1, -1)),
        *(torch.stack([x, -x], -1), x.roll((1, -7), (2, 3)), x.roll(4), x.tril(-1), x.triu(2)),
        *(x.repeat(2, 1, 2, 1, 3), x.repeat_interleave(2, 1), torch.diag(x[0, 0, 0])),
    ]


@case((4,))
def sources(x):
    return [
        *(torch.arange(1, 9, 2) * x, torch.linspace(0, 1, 4) + x, torch.eye(4) * x, x.new_ones(2)),
        *(
            torch.full_like(x, 3),
            torch.tensor([[1.5], [-2.0]]) * x,
            torch.zeros(2, dtype=torch.bool),
        ),
        *(torch.arange(False, True, True) + x, torch.arange(True, 3) + x[:2]),
        torch.tensor([float(n * n) for n in range(300)])[:, None] * x,
    ]


@case((4, 5, 3), torch.tensor([[0, -1, 2], [3, 1, 1]]))
def indexing(x, i):
    return [
        *(x[i], x[:, i], x[i, i], x[:, i[0], i[0]], x[i, :, i[0]], x[:, [4, 0]]),
        *(F.embedding(i.abs(), x[0]), x.index_select(1, i[1]), x[0].gather(0, i.abs())),
        torch.ops.aten._unsafe_masked_index(x, i[..., None, None] > 0, [9 * i], 5),
        torch.ops.aten._unsafe_masked_index_put_accumulate(x, i[..., None, None] > 0, [i], x[i]),
        x.repeat_interleave(torch.tensor([2, 0, 1, 2]), 0, output_size=5),
        x[0].clone().fill_diagonal_(7),
    ]


@case((4, 5, 3), torch.tensor([[0, 3, 2], [3, 1, 3]]))
def scatters(x, i):
    rows, y = torch.tensor([3, 0]), x.clone()
    y[:, rows] = x[:, :2] * 2
    y[rows, :, torch.tensor([-1, 1])] = x[0, :, 0]
    y[:, x[0] > 0] = 4
    y[x[..., 0] > 0] = x[0, 0]
    reduced = [
        x[0].scatter_reduce(0, i, x[1], how, include_self=own)
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (False, True)
    ]
    return reduced + [
        *(
            y,
            x[0].scatter(0, i[:1, :2], x[1]),
            x[0].scatter(0, i, 1.5),
            x[0].scatter_add(0, i, x[1]),
        ),
        *(x.index_add(1, i[1], x[:, :3], alpha=2), x.index_copy(0, rows, x[:2] + 1)),
        *(x.index_fill(1, i[1], 7), x.index_put((i, i), x[0, 0], accumulate=True)),
        x.masked_scatter(x[0] > 0, -x),
        F.fold(x.view(1, 12, 5)[..., :4], (4, 3), (3, 2), (1, 2), (1, 1), (2, 2)),
        F.embedding_bag(i.flatten(), x[0], torch.tensor([0, 2, 2]), mode="max"),
        F.embedding_bag(i, x[0], mode="mean", padding_idx=3),
        F.embedding_bag(i, x[0], mode="sum", per_sample_weights=x[1, :2]),
    ]


@case((3, 70), torch.tensor([2, torch.nan, -torch.inf, 2, 0, torch.inf, 2]))
def orders(x, ties):
    edges = torch.tensor([-1.0, 0, 2])
    return [
        *(*x.topk(3), *x.topk(2, largest=False), *x.topk(2, 0), *x.sort(), x.argsort(0, True)),
        *(*ties.sort(stable=True), *ties.sort(stable=True, descending=True), ties.median()),
        *(ties.repeat(9).topk(3).values, ties.repeat(9).topk(3, largest=False).values),
        *(*x.median(1), *x.kthvalue(2, 0, True), x.logcumsumexp(1), torch.cdist(x, -x, 1.5)),
        x.histc(5, -1, 1.5),
        *(torch.bucketize(ties, edges), torch.searchsorted(edges, ties, right=True)),
    ]


@case((4, 6))
def writes_through_views(x):
    y = x.clone()
    row, left = y[1], y.T[:2]
    y.relu_()
    left *= 2
    y[2, 1::2] = 7
    y[:, -1] += y[:, 0]
    y[y > 6] = -1
    first, second = y.chunk(2, 1)
    first.copy_(second[0])
    y.view(-1)[3:9].zero_()
    return y, row, second, x


@case((4, 6), torch.tensor(-3))
def numbers_read_from_tensors(x, i):
    y, peak = x.clone(), x.max().item()
    y[i] = x[0]
    y[:, i].mul_(2)
    return [
        *(y, x[i], x[1:, i + 1], x / (1 - 2 * peak), x.clamp(max=peak / 2), x > peak / 3),
        *(torch.full((2,), i.item() // 2), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
    ]


@case((3, 4, 2), (3, 4))
def complex_numbers(pairs, x):
    z, turn = torch.view_as_complex(pairs), torch.polar(torch.ones_like(x), x)
    return [
        *(torch.view_as_real(z * turn), z + x, 2j - z, z / turn, x / z, z.conj() * (1 + 2j), z**2),
        *(z.abs(), z.angle(), z.exp(), z.sqrt(), z.log(), z.real, z.imag, z.to(x.dtype), z.sum(0)),
        *(z @ turn.mH, torch.einsum("ij,kj->ik", z, turn), torch.cat([z, x])[1:, ::2].flatten()),
        *(
            *z.chunk(2, 1),
            z[[2, 0]],
            torch.where(x > 0, z, 1j),
            F.pad(z, (1, 0)),
            (1j * x).cumsum(1),
        ),
        z * torch.tensor([1j, 2, 3, 4 - 1j]),
    ]


@case((3, 4, 2))
def writes_to_complex_numbers(pairs):
    own = pairs.clone()
    z, twice = torch.view_as_complex(own), torch.complex(*[pairs[..., 0]] * 2)
    row = z[1]
    z[:2, 1:] *= 2j
    own[1, 0] = 5
    z.imag[2] = 7
    twice.mul_(1 + 1j)
    return own, row, twice * twice, pairs


@case((2, 6, 7), (40,))
def fourier_transforms(x, signal):
    fft, spectrum = torch.fft, torch.fft.rfft2(x, norm="ortho")
    return [
        *(spectrum, fft.irfft2(spectrum, (6, 7)), fft.irfft(spectrum), fft.rfft(x, 10, 1)),
        *(fft.fft2(x).real, fft.ifft(spectrum, dim=1), fft.fftshift(fft.fft(signal)).abs()),
        torch.stft(signal, 16, 4, window=torch.hann_window(16), return_complex=True),
    ]


@case((2, 1, 3, 4), (5, 4, 2), (4,))
def products(a, b, v):
    return [
        *(a @ b, a @ v, v @ b, v @ v, torch.outer(v, v), torch.einsum("xyik,bkj->jbi", a, b)),
        *(F.linear(a, b[0].T, v[:2]), F.linear(a, v), torch.tensordot(a, b, ([3], [1]))),
        *(torch.addmm(v[:2], a[0, 0], b[0], beta=2, alpha=3), torch.baddbmm(v, b, b.mT, beta=0)),
        *(F.bilinear(a, a[..., :2], b), torch.addbmm(v, b, b.mT, alpha=2)),
    ]


@case((2, 4, 7, 6), (4, 2, 3, 2), (4,))
def convolutions(x, w, b):
    return [
        F.conv2d(x, w, b, (2, 1), (1, 2), (1, 3), 2),
        F.conv2d(x[0, :2], w, padding="same"),
        F.conv1d(x[..., 0], w[..., 0], groups=2, padding="valid"),
        F.conv_transpose2d(x, w, b, (3, 2), (2, 0), (1, 1), 2, (2, 1)),
        F.conv_transpose3d(x[:, None], w[None, None, 0], stride=2),
    ]


@case((2, 4, 3, 5), (2, 2, 6, 5), torch.tensor([[True], [False], [True]]))
def attention(q, k, rows):
    attend = F.scaled_dot_product_attention
    return [
        attend(q, k, k, is_causal=True, enable_gqa=True),
        attend(q, q, q, rows),
        attend(q[None], k[None], k[None], enable_gqa=True),
        attend(q[0], q[1], q[0], q[0, 0, :, :3], scale=0.3),
        attend(q, k[:1, :1], k[:1, :1], rows),
        attend(q[None], q[None], q[None], is_causal=True),
    ]


@case((3, 4, 5))
def reductions(x):
    return [
        *(x.sum(), x.sum((0, -1), True), x.mean(1), x.prod(0), x.amax((1, 2)), x.min(), *x.max(1)),
        *(x.argmin(), x.argmax(2, True), x.logsumexp(0), x.var(1), x.std((0, 2), False), x.norm()),
        *(*torch.var_mean(x, 0, correction=2), x.norm(1, 1), x.norm(torch.inf, 2), x.sum().sum()),
        *(x.cumsum(1), x.cumprod(-1), *x.cummax(0), x.softmax(1), x.log_softmax(0)),
        *(F.normalize(x, p=3), F.cosine_similarity(x, x[0]), x[:, :0].sum(1), x[:, :0].mean(1)),
    ]


@case((2, 3, 6, 7))
def pools(x):
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x[0], (2, 3), (3, 1), dilation=2, ceil_mode=True),
        F.max_pool1d(x[0], 2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool1d(x[0, :, :, :3], 2, 2, 1, ceil_mode=True),
        F.avg_pool3d(x, 2, divisor_override=3),
        *(F.adaptive_avg_pool2d(x, (4, 9)), F.adaptive_max_pool1d(x[0], 3), F.lp_pool2d(x, 2, 2)),
        *F.max_pool2d(x.relu(), (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(6, 7)),
    ]


@case((1, 2, 3, 5))
def resampling(x):
    return [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, scale_factor=1.3),
        F.interpolate(x, (7, 3), mode="nearest-exact"),
        F.interpolate(x[0], scale_factor=1.7, mode="linear"),
        F.interpolate(x, scale_factor=1.3, mode="bilinear"),
        F.interpolate(x, (1, 9), mode="bilinear", align_corners=True),
        F.interpolate(x[None], (3, 2, 8), mode="trilinear"),
        F.interpolate(x, (4, 7), mode="bicubic"),
        F.interpolate(x, (2, 2), mode="area"),
        F.interpolate(x, (4, 2), mode="bicubic", antialias=True),
        F.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True),
    ]


@case((6, 5), (6, 5), torch.tensor([0, 4, -100, 2, 2, 1]))
def losses(x, y, labels):
    return [
        *(F.cross_entropy(x, labels), F.cross_entropy(x, labels, y[0].abs(), label_smoothing=0.1)),
        *(
            F.mse_loss(x, y),
            F.smooth_l1_loss(x, y),
            F.triplet_margin_loss(x, y, -y),
            F.l1_loss(x, y),
        ),
        *(F.kl_div(x, y.abs(), reduction="batchmean"), F.binary_cross_entropy_with_logits(x, y)),
    ]


@case((5, 7))
def random_numbers(x):
    return F.dropout(x, 0.3), F.dropout(x, 0.3, False), torch.rand(3, 2), x + torch.randn_like(x)


@pytest.mark.parametrize("name", CASES)
def test_function(name):
    torch.manual_seed(0)
    function, inputs = CASES[name]
    inputs = [torch.randn(x) if isinstance(x, tuple) else x for x in inputs]
    module = Function(function)
    compare(module, inputs, import_module(module, inputs), reference)


LAYERS = {
    "batch_norm": (lambda: nn.BatchNorm2d(4, momentum=0.3), (2, 4, 3, 5)),
    "batch_norm_eval": (lambda: nn.BatchNorm1d(4, eps=0.1).eval(), (3, 4)),
    "averaging_batch_norm": (lambda: nn.BatchNorm1d(4, momentum=None), (3, 4, 2)),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True), (2, 4, 3, 5)),
    "tracked_instance_norm": (lambda: nn.InstanceNorm1d(4, track_running_stats=True), (2, 4, 5)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (2, 4, 5)),
    "layer_norm": (lambda: nn.LayerNorm((4, 5), bias=False), (2, 4, 5)),
    "rms_norm": (lambda: nn.RMSNorm(5), (2, 4, 5)),
    "response_norm": (lambda: nn.LocalResponseNorm(3), (2, 4, 3, 5)),
    "padding_mode": (lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"), (1, 4, 3, 5)),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3)), (1, 4, 5)),
    "lstm": (lambda: nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True), (2, 4, 5)),
    "projected_lstm": (lambda: nn.LSTM(5, 3, 2, proj_size=2, bidirectional=True), (2, 4, 5)),
    "unbatched_gru": (lambda: nn.GRU(5, 3, bias=False), (4, 5)),
    "rnn": (lambda: nn.RNN(5, 3, 2, nonlinearity="relu"), (2, 4, 5)),
    "gru_cell": (lambda: nn.GRUCell(5, 3), (4, 5)),
    "lstm_cell": (lambda: nn.LSTMCell(5, 3), (4, 5)),
    "encoder_eval": (
        lambda: nn.TransformerEncoderLayer(4, 2, 6, batch_first=True).eval(),
        (2, 3, 4),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    module, inputs = make(), [torch.randn(shape)]
    perturb(module)
    compare(module, inputs, import_module(module, inputs), reference)


def test_a_write_that_a_complex_tensor_would_miss_is_refused():
    def forward(x):
        z = x * 1j
        torch.view_as_real(z).zero_()
        return z

    with pytest.raises(UnsupportedError, match="changed and read in turn"):
        import_module(Function(forward), [torch.ones(2)])


def test_a_wrong_problem_is_caught():
    inputs = [torch.zeros(20000)]
    zeros = import_module(Function(torch.zeros_like), inputs)
    with pytest.raises(MismatchError, match="relative L2"):
        compare(nn.Softmax(0), inputs, zeros, reference)
