"""Keeps a recurrent layer one operator in a trace.

PyTorch finds the shapes of its own by unrolling every step of every layer, which takes minutes.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CELLS = {"gru": "gru", "lstm": "lstm", "rnn_tanh": "tanh", "rnn_relu": "relu"}
_FUNCTIONS = {getattr(torch, name): cell for name, cell in _CELLS.items()}
_FUNCTIONS |= {getattr(torch.ops.aten, name).input: cell for name, cell in _CELLS.items()}

torch.library.define(
    "kix::rnn",
    "(Tensor sequence, Tensor[] states, Tensor[] weights, str cell, int layers, float dropout,"
    " bool bias, bool bidirectional, bool batch_first) -> Tensor[]",
)


@torch.library.register_fake("kix::rnn")
def _shapes(sequence: Any, states: Any, weights: Any, *options: Any) -> list[torch.Tensor]:
    *_, bidirectional, _ = options
    width = states[0].shape[2] * (2 if bidirectional else 1)
    return [sequence.new_empty(*sequence.shape[:2], width), *(s.new_empty(s.shape) for s in states)]


class WholeRecurrences(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A packed sequence has its weights as the fourth argument.
        if func not in _FUNCTIONS or len(args) != 9 or not isinstance(args[3], bool):
            return func(*args, **(kwargs or {}))
        sequence, states, weights, bias, layers, dropout, train, bidirectional, batch_first = args
        states = [states] if isinstance(states, torch.Tensor) else list(states)
        if states[0].shape[2] != states[-1].shape[2]:  # An LSTM with projections is unrolled.
            return func(*args)
        options = (layers, float(dropout * train), bias, bidirectional, batch_first)
        return tuple(torch.ops.kix.rnn(sequence, states, weights, _FUNCTIONS[func], *options))
