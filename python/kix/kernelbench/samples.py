"""Chooses weights and inputs at which a fault would show. Only PyTorch's results decide."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from kix.kernelbench.comparison import perturb, sensitivity, tf32_error
from kix.kernelbench.shrinking import Size

# A check is weak if new inputs move the output by less, or PyTorch's own rounding by more.
_WEAK = 1e-2


@dataclass
class Sample:
    """A model at a reduced size, with two draws of its inputs."""

    model: torch.nn.Module
    inputs: list[Any]
    others: list[Any]

    @staticmethod
    def draw(source: Path, size: Size, seed: int = 0) -> "Sample":
        torch.manual_seed(seed)
        file = size.file(source)
        return Sample(file.model(), size.inputs(file), size.inputs(file))

    @cached_property
    def sensitivity(self) -> float:
        return sensitivity(self.model, self.inputs, self.others)

    @cached_property
    def policy_error(self) -> float:
        return tf32_error(self.model, self.inputs)

    @property
    def is_weak(self) -> bool:
        return self.sensitivity < _WEAK or self.policy_error > _WEAK


def _amplify_weights(sample: Sample) -> None:
    """PyTorch's default weights shrink a signal, so biases hide a deep network's first layers."""
    for parameter in sample.model.parameters():
        if parameter.dim() > 1:
            parameter *= math.sqrt(6)


def _spread_inputs(sample: Sample) -> None:
    """From [0, 1) to [-4, 4), where clamps and ReLUs that were saturated are not."""
    for x in sample.inputs + sample.others:
        if torch.is_tensor(x) and x.is_floating_point():
            x.sub_(0.5).mul_(8)


def _lift_biases(sample: Sample) -> None:
    """Norms between ReLUs multiply rounding errors, the more so the more values are cut off."""
    for parameter in sample.model.parameters():
        if parameter.dim() == 1 and parameter.min() == parameter.max() != 1:
            parameter += 1


_TREATMENTS = (
    *((), (_amplify_weights,), (_spread_inputs,), (_amplify_weights, _spread_inputs)),
    *((_lift_biases,), (_lift_biases, _spread_inputs)),
)


def sharpest_sample(source: Path, size: Size) -> Sample:
    """The first that is not weak, else the one whose inputs stand out most from rounding."""
    tried = []
    for seed, treatments in enumerate(_TREATMENTS):
        sample = Sample.draw(source, size, seed)
        with torch.no_grad():
            for treat in treatments:
                treat(sample)
        perturb(sample.model)
        if not sample.is_weak:
            return sample
        tried.append(sample)
    return max(tried, key=lambda sample: sample.sensitivity / max(sample.policy_error, 1e-7))
