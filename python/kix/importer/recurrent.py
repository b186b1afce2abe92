"""Keeps a recurrent layer one operator in a trace.

PyTorch finds the shapes of its own by unrolling every step of every layer, which takes minutes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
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
def _shapes(sequence: Any, states: Any, weights: Any, *options: Any) -> list[Tensor]:
    *_, bidirectional, _ = options
    width = states[0].shape[2] * (2 if bidirectional else 1)
    return [sequence.new_empty(*sequence.shape[:2], width), *(s.new_empty(s.shape) for s in states)]


def lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def gru_step(of_input: Tensor, of_state: Tensor, hidden: Tensor) -> Tensor:
    (r, z, n), (state_r, state_z, state_n) = of_input.chunk(3, 1), of_state.chunk(3, 1)
    candidate = (n + (r + state_r).sigmoid() * state_n).tanh()
    return candidate + (z + state_z).sigmoid() * (hidden - candidate)


def _cell(is_lstm: bool, x: Tensor, state: Any, *weights: Any) -> Any:
    """The same on every device. On a GPU, PyTorch has fused operators that it cannot trace."""
    of_input = functional.linear(x, *weights[0::2])
    of_state = functional.linear(state[0] if is_lstm else state, *weights[1::2])
    if is_lstm:
        return lstm_step(of_input + of_state, state[1])
    return gru_step(of_input, of_state, state)


def _autocast(cell: str, sequence: Tensor, *lists: Sequence[Tensor]) -> tuple[Any, ...]:
    """On a CPU, only an LSTM's results take autocast's type."""
    device = sequence.device.type
    if not torch.amp.is_autocast_available(device) or not torch.is_autocast_enabled(device):
        return sequence, *lists
    lowers = sequence.dtype != torch.float64 and (device != "cpu" or cell == "lstm")
    dtype = torch.get_autocast_dtype(device) if lowers else sequence.dtype
    return sequence.to(dtype), *([x.to(dtype) for x in tensors] for tensors in lists)


def _projected_lstm(sequence: Any, states: Any, weights: Any, *options: Any) -> Any:
    """Step by step, as kix.rnn has no projection. PyTorch's own trace has wrong state shapes."""
    layers, dropout, bias, bidirectional, batch_first = options
    sequence = sequence.transpose(0, 1) if batch_first else sequence
    count = 5 if bias else 3
    finals: list[tuple[Tensor, Tensor]] = []
    for layer in range(layers):
        source = functional.dropout(sequence, dropout if layer else 0)
        outputs = []
        for order in (1, -1) if bidirectional else (1,):
            index = len(finals)
            w_input, w_state, *biases, projection = weights[index * count : (index + 1) * count]
            hidden, cell, steps = states[0][index], states[1][index], []
            for step in functional.linear(source, w_input, *biases[:1]).unbind()[::order]:
                gates = step + functional.linear(hidden, w_state, *biases[1:])
                hidden, cell = lstm_step(gates, cell)
                hidden = functional.linear(hidden, projection)
                steps.append(hidden)
            finals.append((hidden, cell))
            outputs.append(torch.stack(steps[::order]))
        sequence = torch.cat(outputs, 2)
    sequence = sequence.transpose(0, 1) if batch_first else sequence
    return sequence, *(torch.stack(last) for last in zip(*finals, strict=True))


class WholeRecurrences(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.lstm_cell, torch.gru_cell) and not kwargs:
            return _cell(func is torch.lstm_cell, *args)
        # A packed sequence has its weights as the fourth argument.
        if func not in _FUNCTIONS or len(args) != 9 or not isinstance(args[3], bool):
            return func(*args, **(kwargs or {}))
        sequence, states, weights, bias, layers, dropout, train, bidirectional, batch_first = args
        states = [states] if isinstance(states, Tensor) else list(states)
        sequence, states, weights = _autocast(_FUNCTIONS[func], sequence, states, weights)
        options = (layers, float(dropout * train), bias, bidirectional, batch_first)
        if states[0].shape[2] != states[-1].shape[2]:
            return _projected_lstm(sequence, states, weights, *options)
        return tuple(torch.ops.kix.rnn(sequence, states, weights, _FUNCTIONS[func], *options))
