"""Stand-ins, for the length of a trace, for parts of PyTorch that torch.export cannot follow.

Each computes what the original does, so another thread that meets one comes to no harm.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules import transformer
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from kix.importer import limits
from kix.importer.composites import reduce_bags
from kix.importer.problem import UnsupportedError
from kix.importer.recurrent import WholeRecurrences

_batch_norm = _BatchNorm.forward


def _batch_norm_with_any_momentum(self: Any, x: Tensor) -> Tensor:
    """Without a momentum, PyTorch reads the count of batches as a Python number."""
    if self.momentum is not None or not (self.training and self.track_running_stats):
        return _batch_norm(self, x)
    self._check_input_dim(x)
    self.num_batches_tracked.add_(1)
    variance, mean = torch.var_mean(x.detach().to(self.running_mean), [0, *range(2, x.dim())])
    for running, current in ((self.running_mean, mean), (self.running_var, variance)):
        running.add_((current - running) / self.num_batches_tracked)
    return functional.batch_norm(x, None, None, self.weight, self.bias, True, 0.0, self.eps)


def _is_declared_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """PyTorch would look at the mask's values, only to choose a faster kernel."""
    return is_causal is True


def _equal_bags(indices: Tensor, table: Tensor, **options: Any) -> Tensor:
    """Linear in cost. PyTorch would give the rows of `indices` offsets, as if they differed."""
    rows, belongs = table[indices], torch.ones_like(indices, dtype=torch.bool)
    if options["per_sample_weights"] is not None:
        rows = rows * options["per_sample_weights"][..., None]
    if options["padding_idx"] is not None:
        belongs = indices != options["padding_idx"] % table.shape[0]
    return reduce_bags(rows, belongs, options["mode"])


class _Counter(TorchFunctionMode):
    """Ends a trace that could only give too long a problem, or would never end."""

    calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += isinstance(result, Tensor)
        if self.calls > limits.OPS:
            raise UnsupportedError(f"forward is over the limit of {limits.OPS} ops")
        return result


class _Functions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The tracer does not see `.data`, and would take what it gives for a constant.
        if func == Tensor.data.__get__:
            return args[0].detach()
        if func == Tensor.data.__set__:
            if (args[0].shape, args[0].dtype) != (args[1].shape, args[1].dtype):
                raise ValueError("assigning to .data changes a shape or a dtype")
            args[0].copy_(args[1])
            return None
        if func is functional.embedding_bag and args[0].dim() == 2 and not kwargs["max_norm"]:
            return _equal_bags(*args, **kwargs)
        return func(*args, **kwargs)


@contextlib.contextmanager
def adapted() -> Iterator[None]:
    with (
        mock.patch.object(_BatchNorm, "forward", _batch_norm_with_any_momentum),
        mock.patch.object(transformer, "_detect_is_causal_mask", _is_declared_causal),
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
        _Counter(),
        WholeRecurrences(),
        _Functions(),
    ):
        yield
