"""`kix.tune`: searches for a module's fastest schedule, then compiles it."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from kix import module as compiling
from kix.importer.structures import tensors_in
from kix.toolchain import run_tool

# Past this the simulator checks at a reduced size, where an example is of no use.
_LARGEST_SIMULATED_EXAMPLE = 64 << 20


class TuningError(RuntimeError):
    """No schedule passed its check."""


def _write_example(operands: dict[str, Tensor], folder: Path) -> None:
    for name, tensor in operands.items():
        flat = tensor.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1)
        flat.view(torch.uint8).numpy().tofile(folder / f"{name}.bin")


def tune(
    module: nn.Module,
    example_inputs: object,
    budget: float | str = 60,
    *,
    precision: str = "eager",
    device: str | torch.device = "auto",
    store: str | os.PathLike[str] | None = None,
    accept: str = "kix",
    check_example: bool = True,
) -> compiling.CompiledModule:
    """Runs `kix-tune run` for `budget` (seconds, or text such as "5m") and records the winner.

    The result's `tuning` is that command's entry for the problem, with `file` added: the problem,
    kept in the store for `kix-tune emit`. For CPU tensors its time is an estimate.

    The winner is checked on drawn values and, with `check_example`, on `example_inputs` and the
    module's own weights. `accept="kernelbench"` also demands KernelBench's 1e-4 of eager.
    """
    if isinstance(module, compiling.CompiledModule):
        module = module.original
    options = compiling.Options.of(precision, device, store=store)
    args, kwargs = compiling.as_arguments(example_inputs)
    inputs = tensors_in((args, kwargs))
    place = compiling.device_of([*inputs, *module.parameters(), *module.buffers()])
    simulated = options.simulates(place)

    problem = compiling.trace(module, args, kwargs).text
    digest = hashlib.sha256(problem.encode()).hexdigest()[:16]
    file = (options.store or Path(".kix").resolve()) / "problems" / f"{digest}.mlir"
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(problem, encoding="utf-8")
    partial.replace(file)

    flags = [
        f"--budget={budget}" if isinstance(budget, str) else f"--budget={budget:f}s",
        f"--precision={precision}",
        f"--accept={accept}",
        f"--target={compiling.target_of(place, simulated)}",
        f"--device={'sim' if simulated else f'cuda:{place.index or 0}'}",
        *([f"--store={options.store}"] if options.store else []),
    ]
    with tempfile.TemporaryDirectory(prefix="kix-") as folder:
        operands = {}
        if check_example:
            operands = compiling.CompiledModule(module, options).operands(*args, **kwargs)
        size = sum(tensor.nbytes for tensor in operands.values())
        if operands and not (simulated and size > _LARGEST_SIMULATED_EXAMPLE):
            _write_example(operands, Path(folder))
            flags.append(f"--example={folder}")
        output = run_tool("kix-tune", "run", file, *flags, "--json", show_progress=True)
    (result,) = json.loads(output)["results"]
    if result["status"] != "passed":
        raise TuningError(f"no schedule passed: {result.get('reason', result['status'])}")
    compiled = compiling.compile(
        module, example_inputs, precision=precision, device=device, store=store
    )
    compiled.__dict__["tuning"] = {**result, "file": str(file)}
    return compiled
