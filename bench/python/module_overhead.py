"""Host time of a compiled module's call, and its caches over many shapes, on the stand-in driver.

Launches are checked and dropped, so a real driver's own time for each launch is not included.
"""

import argparse
import os
import resource
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

PYTHON = Path(__file__).resolve().parents[2] / "python"
sys.path[:0] = [str(PYTHON), str(PYTHON / "tests")]

from stand_in import StandIn  # noqa: E402

import kix  # noqa: E402
from kix import cache, launcher  # noqa: E402


def microseconds(call: Callable[[], object]) -> float:
    """The best of many short runs, which is steady on a busy machine."""
    return min(timeit.repeat(call, number=50, repeat=200)) / 50 * 1e6


def time_calls() -> None:
    block = [nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1, bias=False), nn.AvgPool2d(2)]
    models = {
        "ReLU": (nn.ReLU(), torch.randn(8, 64)),
        "Linear": (nn.Linear(64, 64), torch.randn(8, 64)),
        "three-layer MLP": (
            nn.Sequential(*[layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.ReLU())]),
            torch.randn(8, 64),
        ),
        "DenseNet transition": (nn.Sequential(*block), torch.randn(2, 8, 8, 8)),
    }
    print(f"{'module':22}{'launches':>9}{'us a call':>11}")
    for name, (module, x) in models.items():
        compiled = kix.compile(module, x)
        launches = len(compiled.prepare(x).case["launches"])
        with torch.no_grad():
            print(f"{name:22}{launches:9}{microseconds(lambda c=compiled, x=x: c(x)):11.1f}")
    print(f"{'torch.empty, for scale':31}{microseconds(lambda: torch.empty((8, 64))):11.1f}")


def sweep_shapes(stand_in: StandIn, count: int) -> None:
    compiled = kix.compile(nn.ReLU(), torch.empty(1))
    for size in range(1, count + 1):
        compiled(torch.empty(size))
        if size % max(count // 5, 1) == 0:
            entries = len(list(cache.cache_folder().iterdir()))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(
                f"{size} shapes: {stand_in.count('modules')} modules loaded, "
                f"{entries} entries on disk, peak {peak} MiB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=0, help="also compile so many shapes")
    shapes = parser.parse_args().shapes
    stand_in = StandIn()
    vars(launcher).update(stand_in.patches(), _current_stream=lambda index: 0)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(stand_in.environment, KIX_STAND_IN_DRY="1", KIX_CACHE=folder)
        time_calls()
        if shapes:
            sweep_shapes(stand_in, shapes)


if __name__ == "__main__":
    main()
