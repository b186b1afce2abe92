"""What kix is compared with: each kernel that an H100 timed, and the problem that does its job."""

from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADLINE_PROBLEMS = HERE.parents[1] / "problems"

Axes = dict[str, int]


@dataclass(frozen=True)
class Job:
    """A problem, by the stem of its file, at some axes and under a precision policy."""

    problem: str
    axes: Axes = field(default_factory=dict)
    precision: str = "eager"

    @property
    def file(self) -> Path:
        own = HERE / "problems" / f"{self.problem}.mlir"
        return own if own.exists() else HEADLINE_PROBLEMS / own.name


@dataclass(frozen=True)
class Yardstick:
    """Eager and torch.compile are microseconds, measured on the card that timed the yardstick."""

    name: str
    case: str
    job: Job
    eager: float
    compiled: float | None = None
    nearby: tuple[Axes, ...] = ()

    @property
    def limit(self) -> float:
        return 1.05 if self.job.file.parent == HEADLINE_PROBLEMS else 1.15


def headline(name: str, eager: float, compiled: float | None, *nearby: Axes) -> Yardstick:
    return Yardstick(name, f"{name}/full", Job(name), eager, compiled, nearby)


def general(name: str, problem: str, eager: float, **axes: int) -> Yardstick:
    return Yardstick(name, f"conv_general/full/{name}", Job(problem, axes), eager)


YARDSTICKS = (
    headline(
        "conv_transposed_1d",
        5250,
        5320,
        {"length": 50001},
        {"batch_size": 37, "length": 40000},
        {"in_channels": 96, "out_channels": 96},
        {"in_channels": 100, "out_channels": 120, "length": 60002},
        {"in_channels": 64, "kernel_size": 5},
    ),
    headline(
        "densenet121_transition",
        7430,
        3110,
        {"batch_size": 100},
        {"height": 224, "width": 224},
        {"height": 250, "width": 254},
        {"height": 255, "width": 255},
        {"num_input_features": 48, "num_output_features": 80},
    ),
    headline(
        "gru_hidden",
        8950,
        None,
        {"seq_len": 333},
        {"batch_size": 13},
        {"num_layers": 5},
        {"input_size": 100},
        {"hidden_size": 250},
    ),
    headline(
        "netvlad_ghost",
        1580,
        1170,
        {"batch_size": 1500},
        {"num_features": 91},
        {"num_features": 128},
        {"feature_size": 384},
        {"num_clusters": 30, "ghost_clusters": 10},
    ),
    headline(
        "relu_self_attention",
        5060,
        3290,
        {"batch_size": 11},
        {"max_seqlen": 1000},
        {"max_seqlen": 1537},
        {"n_embd": 1024, "n_head": 16},
        {"n_head": 8},
    ),
    Yardstick("matmul_fp32", "matmul_fp32/full", Job("matmul"), 2664),
    Yardstick("conv2d_3x3", "conv2d_3x3/full", Job("conv2d"), 3500),
    general("conv2d_c8", "conv2d", 1448, inputs=8, outputs=64),
    general("conv3d_c3", "conv3d", 2320),
    general("convt3d_s2", "conv_transposed_3d", 1534),
    general("convt2d_s2", "conv_transposed_2d", 6656),
    general(
        "deep", "conv2d", 163, batch=10, inputs=512, outputs=512, height=28, width=28, padding=1
    ),
)

# By the family of the Triton kernels in h100/timing.
TRITON_FP32 = {
    "batchnorm-stats": Job("channel_moments"),
    "bias-gelu": Job("bias_gelu"),
    "conv-tf32": Job("conv_channels_last"),
    "cumsum": Job("cumsum"),
    "depthwise-conv": Job("depthwise_conv"),
    "matmul-fp32": Job("matmul", {"m": 2048, "n": 2048, "k": 1024}),
    "matmul-split-k": Job("matmul_transposed", {"m": 64, "n": 1024, "k": 32768}, "tf32"),
    "matmul-tf32-tma": Job("matmul_transposed", {"m": 4096, "n": 4096}, "tf32"),
    "matmul-tf32x3": Job("matmul_transposed"),
    "max-pool": Job("max_pool"),
    "mse-loss": Job("mse_loss"),
    "row-sum": Job("row_sum"),
    "softmax": Job("softmax"),
    "transpose": Job("transpose"),
}
TRITON_16_BIT = {"attention": Job("attention"), "matmul-bf16": Job("matmul_bf16")}
