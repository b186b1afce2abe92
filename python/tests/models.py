"""A dozen small models of common kinds. Each entry of MODELS gives a module and its inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class DecoderBlock(nn.Module):
    """RMS norm, rotary grouped-query attention and a gated feed-forward layer."""

    def __init__(self, width=32, heads=4, groups=2):
        super().__init__()
        self.head = width // heads
        self.before, self.between = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * groups * self.head)
        self.up, self.down = nn.Linear(width, 80), nn.Linear(40, width)

    def rotate(self, x):
        rates = 100 ** (-torch.arange(0, self.head, 2) / self.head)
        angles = torch.outer(torch.arange(x.shape[2]), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos().to(x) + torch.cat([-second, first], -1) * angles.sin().to(x)

    def forward(self, x):
        normed = self.before(x)
        parts = self.query(normed), *self.key_value(normed).chunk(2, -1)
        q, k, v = (part.unflatten(-1, (-1, self.head)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.between(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


class UNetStage(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.merge = nn.Conv2d(11, 4, 3, padding=1, padding_mode="reflect")

    def forward(self, x):
        up = F.interpolate(self.down(x), x.shape[2:], mode="bilinear")
        return self.merge(torch.cat([x, up], 1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12, padding_idx=0)
        self.context = nn.LSTM(12, 10, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(20, 7)

    def forward(self, tokens):
        scores = self.tags(self.context(self.words(tokens))[0]).log_softmax(-1)
        return scores.masked_fill((tokens == 0)[..., None], 0)


class VocoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose1d(12, 6, 8, 4, 2)
        self.dilated = nn.Conv1d(6, 6, 3, dilation=3, padding="same")
        self.alpha = nn.Parameter(torch.ones(6, 1))

    def forward(self, x):
        x = self.up(F.leaky_relu(x, 0.1))
        return torch.tanh(x + self.dilated(x + torch.sin(self.alpha * x) ** 2 / self.alpha))


class ConvNextBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.spatial = nn.Conv2d(8, 8, 5, padding=2, groups=8)
        self.channels = nn.Sequential(
            nn.LayerNorm(8), nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 8)
        )

    def forward(self, x):
        return x + self.channels(self.spatial(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConformerConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(10, 20, 1), nn.GLU(1), nn.ConstantPad1d((4, 0), 0)),
            *(nn.Conv1d(10, 10, 5, groups=10), nn.BatchNorm1d(10), nn.SiLU(), nn.Dropout(0.2)),
        )

    def forward(self, x):
        return x + self.layers(x.mT).mT


class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.MultiheadAttention(16, 2, batch_first=True, kdim=6, vdim=6)

    def forward(self, x, memory, lengths):
        padding = torch.arange(memory.shape[1]) >= lengths[:, None]
        return self.attend(x, memory, memory, key_padding_mask=padding)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = nn.Embedding(30, 8), nn.Linear(5, 8)
        self.top = nn.Linear(16, 1)

    def forward(self, numbers, categories):
        features = torch.cat([self.dense(numbers)[:, None], self.table(categories)], 1)
        return self.top((features @ features.mT).triu(1).flatten(1)).sigmoid()


class GraphAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.score = nn.Linear(6, 9), nn.Linear(9, 2)

    def forward(self, x, linked):
        h = self.project(x)
        source, target = self.score(h).unbind(-1)
        scores = F.leaky_relu(source[:, None] + target, 0.2)
        return F.elu(torch.where(linked, scores, -9e15).softmax(1) @ h)


class LinearAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(10, 18)

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        q, k = F.elu(q) + 1, F.elu(k) + 1
        memory = (k[..., None] * v[..., None, :]).cumsum(1)
        return (q[..., None] * memory).sum(2) / (q * k.cumsum(1)).sum(-1, keepdim=True)


class SoftKeypoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.heat = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4), nn.AdaptiveAvgPool2d(5))
        self.register_buffer("grid", torch.cartesian_prod(*[torch.linspace(-1, 1, 5)] * 2))

    def forward(self, image):
        heat = self.heat(image.to(self.grid.dtype) / 255).flatten(2)
        return heat.softmax(-1) @ self.grid, heat.amax(-1)


def _super_resolution():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.PReLU(8), nn.Conv2d(8, 12, 3), nn.PixelShuffle(2)
    )


MODELS = {
    "decoder_block": lambda: (DecoderBlock(), [torch.randn(2, 9, 32)]),
    "unet_stage": lambda: (UNetStage(), [torch.randn(2, 3, 9, 11)]),
    "tagger": lambda: (Tagger(), [torch.randint(50, (3, 5))]),
    "vocoder_layer": lambda: (VocoderLayer(), [torch.randn(2, 12, 13)]),
    "convnext_block": lambda: (ConvNextBlock(), [torch.randn(2, 8, 7, 6)]),
    "conformer_convolution": lambda: (ConformerConvolution(), [torch.randn(3, 11, 10)]),
    "cross_attention": lambda: (
        CrossAttention(),
        [torch.randn(2, 5, 16), torch.randn(2, 7, 6), torch.tensor([7, 3])],
    ),
    "recommender": lambda: (Recommender(), [torch.randn(33, 5), torch.randint(30, (33, 3))]),
    "graph_attention": lambda: (GraphAttention(), [torch.randn(13, 6), torch.rand(13, 13) < 0.4]),
    "linear_attention": lambda: (LinearAttention(), [torch.randn(2, 11, 10)]),
    "soft_keypoints": lambda: (SoftKeypoints(), [torch.randint(256, (5, 3, 11, 13)).byte()]),
    "super_resolution": lambda: (_super_resolution(), [torch.randn(1, 3, 7, 9)]),
}
