"""Runs a problem on the simulator, and judges the results against PyTorch in float64."""

import contextlib
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kix.importer import SEED_KEY, Imported
from kix.importer.structures import as_real, tensors_in
from kix.launcher import KIX_DTYPES
from kix.toolchain import run_tool

Tensors = dict[str, Tensor]
# Takes a problem's file and the values of its ports, and gives its outputs and states.
Runner = Callable[[Path, Tensors], Tensors]


class MismatchError(Exception):
    """A problem's results are not PyTorch's."""


def write_tensors(folder: Path, tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        flat = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        (folder / f"{name}.bin").write_bytes(data)


def read_tensors(folder: Path, types: Mapping[str, Any]) -> Tensors:
    tensors = {}
    for name, entry in types.items():
        data, dtype = bytearray((folder / f"{name}.bin").read_bytes()), KIX_DTYPES[entry["dtype"]]
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        tensors[name] = flat.reshape(entry["shape"])
    return tensors


def simulate(
    problem: Path, ports: Tensors, options: Sequence[str] = (), precision: str = "fp32"
) -> Tensors:
    """A Runner. It uses the tensor cores as a larger problem would."""
    with tempfile.TemporaryDirectory(prefix="kix-") as temporary:
        folder = Path(temporary)
        schedule = folder / "wanted.json"
        schedule.write_text(json.dumps({"graph": {"*:tensor_cores": True}, "regions": {}}))
        options = [*options, f"--precision={precision}", f"--schedule={schedule}"]
        run_tool("kix-opt", problem, "--emit=case", "-o", folder, *options)
        case = json.loads((folder / "case.json").read_text())
        buffers = case["buffers"]
        given = [name for name, b in buffers.items() if b["role"] not in ("output", "scratch")]
        write_tensors(folder, {name: ports[name] for name in given})
        for name, buffer in buffers.items():
            buffer.update({"before": f"{name}.bin"} if name in given else {"fill": 0xFF})
        (folder / "case.json").write_text(json.dumps(case))
        report = json.loads(run_tool("kix-sim", "run", folder, "--out", folder / "out", "--json"))
        if report["status"] != "passed":
            raise MismatchError(f"the simulator stopped: {report}")
        kept = {name: b for name, b in buffers.items() if b["role"] in ("output", "state")}
        return read_tensors(folder / "out", kept)


class _SameRandomBits(TorchFunctionMode):
    """Makes dropout, rand and randn draw what `kix.random` draws."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._key, self._stream = self._mix(np.array([seed], np.uint64)), 0

    @staticmethod
    def _mix(z: Any) -> Any:
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return z ^ z >> np.uint64(31)

    def _draw(self, shape: Sequence[int], normal: bool) -> Tensor:
        counters = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
        key = self._mix(self._key + np.uint64(self._stream))
        bits = self._mix(key + counters * np.uint64(0x9E3779B97F4A7C15))
        self._stream += 1
        u, v = (bits >> np.uint64(40)) / 2**24, (bits & np.uint64(2**24 - 1)) / 2**24
        numbers = np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v) if normal else u
        return torch.from_numpy(numbers).reshape(shape)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.dropout and kwargs["training"] and kwargs["p"] > 0:
            kept = self._draw(args[0].shape, normal=False).float() >= kwargs["p"]
            return args[0] * (1 / (1 - kwargs["p"])) * kept
        result = func(*args, **kwargs)
        if func in (torch.rand, torch.rand_like, torch.randn, torch.randn_like):
            return self._draw(result.shape, "randn" in func.__name__).to(result.dtype)
        return result


def _round_to_tf32(tensor: Tensor) -> Tensor:
    if tensor.dtype != torch.float32:
        return tensor
    rounded = ((tensor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.where(tensor.isfinite(), rounded, tensor)


class _Tf32Convolutions(TorchFunctionMode):
    """The policy `eager` on a CPU: convolutions and recurrent layers round their operands."""

    class _RoundedProducts(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            first = {"aten::convolution": 0, "aten::mm": 0, "aten::addmm": 1}.get(op._schema.name)
            if first is not None:
                factors = map(_round_to_tf32, args[first : first + 2])
                args = (*args[:first], *factors, *args[first + 2 :])
            return op(*args, **(kwargs or {}))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not re.fullmatch(r"conv(_transpose)?\dd|gru|lstm|rnn_(tanh|relu)", func.__name__):
            return func(*args, **(kwargs or {}))
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), self._RoundedProducts():
            return func(*args, **(kwargs or {}))


def _stored(module: torch.nn.Module) -> Tensors:
    """Parameters, buffers and tensor attributes, by key."""
    return {
        f"{prefix}.{name}".removeprefix("."): value
        for prefix, part in module.named_modules(remove_duplicate=False)
        for name, value in (part._parameters | part._buffers | vars(part)).items()
        if torch.is_tensor(value)
    }


@contextlib.contextmanager
def _on_copies(module: torch.nn.Module, copy: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Lends the module copies of its tensors. A deep copy's closures would use the original."""
    tables = [t for m in module.modules() for t in (m._parameters, m._buffers, vars(m))]
    saved = [dict(table) for table in tables]
    contents = {x: x.data for table in tables for x in table.values() if torch.is_tensor(x)}
    try:
        for tensor, data in contents.items():
            tensor.data = copy(data)
        yield
    finally:
        for tensor, data in contents.items():
            tensor.data = data
        for table, entries in zip(tables, saved, strict=True):
            table.update(entries)


def _run_eager(module: torch.nn.Module, inputs: Sequence[Any], seed: int, wide: bool) -> Tensors:
    """The outputs, and the buffers afterwards; with `wide`, in float64. It changes neither."""

    def copy(tensor: Tensor) -> Tensor:
        widens = wide and (tensor.is_floating_point() or tensor.is_complex())
        return tensor.to(
            torch.promote_types(tensor.dtype, torch.float64) if widens else tensor.dtype, copy=True
        )

    states = _stored(module).keys() - dict(module.named_parameters(remove_duplicate=False)).keys()
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64 if wide else previous)
    try:
        with torch.no_grad(), _on_copies(module, copy), _SameRandomBits(seed):
            result = module(*pytree.tree_map_only(Tensor, copy, inputs))
            outputs = [as_real(x.clone()) for x in tensors_in(result)]
            buffers = {
                name: as_real(x.clone()) for name, x in _stored(module).items() if name in states
            }
    finally:
        torch.set_default_dtype(previous)
    names = ["out"] if len(outputs) == 1 else [f"out_{n + 1}" for n in range(len(outputs))]
    return dict(zip(names, outputs, strict=True)) | buffers


def perturb(module: torch.nn.Module) -> None:
    """A weight of 1 or a bias of 0 would hide a missing term, and leave some results all noise."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.numel() and parameter.min() == parameter.max():
                parameter += 0.2 * torch.randn_like(parameter)


def sensitivity(module: torch.nn.Module, inputs: Sequence[Any], others: Sequence[Any]) -> float:
    """How far other inputs move the outputs, in relative L2. It is 0 for rounding noise alone."""
    results = [_run_eager(module, given, 0, wide=True) for given in (inputs, others)]
    first, second = (
        torch.cat(
            [x.double().flatten() for name, x in r.items() if re.fullmatch(r"out(_\d+)?", name)]
        )
        for r in results
    )
    change = (first - second).nan_to_num(0, 0, 0)
    if change.abs().max() < 1e-13:
        return 0
    return (change.norm() / first.nan_to_num(0, 0, 0).norm().clamp_min(1e-300)).item()


def _errors(actual: Tensor, truth: Tensor) -> tuple[float, float]:
    """The relative L2 error, and the worst in KernelBench's tolerances, where truth is finite."""
    finite = truth.isfinite()
    error, truth = (actual.double() - truth)[finite].abs(), truth[finite].abs()
    if not error.any():
        return 0, 0
    relative = error.norm() / truth.norm().clamp_min(1e-300)
    return relative.item(), (error / (1e-4 + 1e-4 * truth)).max().item()


def tf32_error(module: torch.nn.Module, inputs: Sequence[Any]) -> float:
    """PyTorch's own largest relative L2 error under the policy `eager`."""
    truth = _run_eager(module, inputs, 0, wide=True)
    with _Tf32Convolutions():
        rounded = _run_eager(module, inputs, 0, wide=False)
    return max(_errors(rounded[name], x.double())[0] for name, x in truth.items())


def _judge(name: str, actual: Tensor, truth: Tensor, eager: Tensor) -> float:
    """The rule of docs/precision.md, with PyTorch's CPU result as the policy's."""
    if actual.shape != truth.shape:
        raise MismatchError(f"{name} has the shape {list(actual.shape)}, not {list(truth.shape)}")
    exact = ~truth.isfinite() if eager.is_floating_point() else torch.ones_like(truth).bool()
    exact |= ~actual.isfinite()
    if not torch.allclose(actual[exact].double(), truth[exact].double(), 0, 0, equal_nan=True):
        raise MismatchError(f"{name} differs in its integers, infinities or NaNs")
    errors, own = _errors(actual, truth.double()), _errors(eager, truth.double())
    limits = max(2e-5, 2 * own[0]), max(1, 3 * own[1])
    for kind, error, limit in zip(("relative L2", "worst"), errors, limits, strict=True):
        if error > limit:
            raise MismatchError(f"{name} has a {kind} error of {error:.3g}, over {limit:.3g}")
    return errors[0]


def has_convolutions(problem: str) -> bool:
    """Or recurrent layers. Without them, the policies `eager` and `fp32` allow the same error."""
    return "= kix.conv" in problem or "= kix.rnn" in problem


@dataclass
class Expectation:
    """What goes into a problem, and what PyTorch makes of it."""

    ports: Tensors
    truth: Tensors
    # The results in the arithmetic of each precision policy.
    policies: dict[str, Tensors]

    @staticmethod
    def of(module: torch.nn.Module, inputs: Sequence[Any], imported: Imported) -> "Expectation":
        ports = {f"input_{n + 1}": x for n, x in enumerate(tensors_in(inputs))}
        ports |= imported.extras | _stored(module)
        seed = int(ports.get(SEED_KEY, 0))
        truth, plain = (_run_eager(module, inputs, seed, wide) for wide in (True, False))
        policies = {"fp32": plain, "eager": plain}
        if has_convolutions(imported.text):
            with _Tf32Convolutions():
                policies["eager"] = _run_eager(module, inputs, seed, wide=False)
        return Expectation(
            {name: as_real(x.detach()) for name, x in ports.items()}, truth, policies
        )

    def judge(self, results: Tensors, precision: str) -> float:
        """Gives the largest relative L2 error of any output or state. Raises MismatchError."""
        results, policy = self.ports | results, self.policies[precision]
        return max(_judge(name, results[name], x, policy[name]) for name, x in self.truth.items())


def compare(
    module: torch.nn.Module,
    inputs: Sequence[Any],
    imported: Imported,
    runner: Runner = simulate,
    precision: str = "fp32",
) -> float:
    """Judges what `runner` computes, which it does under the policy `precision`."""
    expectation = Expectation.of(module, inputs, imported)
    with tempfile.TemporaryDirectory(prefix="kix-") as folder:
        problem = Path(folder) / "problem.mlir"
        problem.write_text(imported.text)
        return expectation.judge(runner(problem, expectation.ports), precision)
