"""Checks the importer and the reference against PyTorch, on PyTorch's own operator samples.

    pip install expecttest
    PYTHONPATH=python:python/tests python bench/reference/opinfo.py [--samples N] [NAME]...

An operator counts as taken if the importer accepts any of its samples.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from runners import Function, reference
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from kix.importer import UnsupportedError, import_module
from kix.kernelbench.comparison import MismatchError, compare

LARGEST_SAMPLE = 20_000
# Their results are arbitrary, random or depend on strides, which a problem does not have.
UNDEFINED = ("empty", "rand", "dropout", "as_strided", "resize", "bernoulli", "normal_", "uniform")
RANDOM = ("cauchy", "exponential", "geometric", "multinomial", "nn.functional.rrelu")
# The truth never rounds to a 16-bit type; and it takes pi in f32, so a sine of it is not quite 0.
ROUNDED_OTHERWISE = ("half", "chalf", "bfloat16", "signal.windows.hann")
TO_INTEGERS = ("byte", "char", "short", "int", "long")


def tensors_of(sample: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    return [leaf for leaf in leaves if torch.is_tensor(leaf)]


def may_differ(op: Any, sample: Any) -> bool:
    """Random numbers, which of equal elements is chosen, and infinity as an integer."""
    if sample.kwargs.get("dropout_p") or op.name in RANDOM + ROUNDED_OTHERWISE:
        return True
    if op.name in ("topk", "kthvalue"):
        return sample.input.unique().numel() < sample.input.numel()
    return op.name in TO_INTEGERS and not sample.input.isfinite().all()


def runs_in_pytorch(op: Any, sample: Any) -> bool:
    tensors = tensors_of(sample)
    if any(x.numel() > LARGEST_SAMPLE or x.layout != torch.strided for x in tensors):
        return False
    try:
        result = op(sample.input, *sample.args, **sample.kwargs)
    except Exception:
        return False
    return any(torch.is_tensor(leaf) for leaf in pytree.tree_leaves(result))


def spread(samples: Sequence[Any], count: int) -> list[Any]:
    step = max(1, len(samples) / count)
    return [samples[int(i * step)] for i in range(min(count, len(samples)))]


def samples_of(op: Any, count: int) -> list[Any]:
    """Floats, then a few with infinities and NaN, then a few integers."""
    samples = []
    for dtype, wanted in ((torch.float32, count), (torch.int64, count // 4)):
        if wanted and op.supports_dtype(dtype, "cpu"):
            samples += spread(list(op.sample_inputs("cpu", dtype)), wanted)
    if type(op).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo") and op.supports_dtype(
        torch.float32, "cpu"
    ):
        extremal = [
            sample
            for sample in op.reference_inputs("cpu", torch.float32)
            if any(not x.isfinite().all() for x in tensors_of(sample))
        ]
        samples += spread(extremal, 2)
    return [sample for sample in samples if runs_in_pytorch(op, sample)]


def verdict_of(op: Any, samples: Sequence[Any]) -> tuple[str, str]:
    """All samples go into one problem, since an export costs more than its ops."""
    inputs = [[(s.input, s.args, s.kwargs) for s in samples]]
    module = Function(lambda calls: [op(x, *args, **kwargs) for x, args, kwargs in calls])
    try:
        compare(module, inputs, import_module(module, inputs), reference)
    except UnsupportedError as error:
        return "refused", str(error)
    except MismatchError as error:
        return "different", str(error)
    except Exception as error:
        if re.search(
            r"run-reference: error: .*(' op (expects|cannot)|exact only up to)", str(error)
        ):
            return "refused", str(error)
        return "failed", f"{type(error).__name__}: {error}"
    return "equal", ""


def check(op: Any, samples: Sequence[Any]) -> Counter[str]:
    verdict, reason = verdict_of(op, samples)
    if verdict == "equal":
        return Counter(equal=len(samples))
    if len(samples) > 1:
        half = len(samples) // 2
        return check(op, samples[:half]) + check(op, samples[half:])
    if may_differ(op, samples[0]):
        return Counter(["may differ"])
    if verdict != "refused":
        print(
            f"{op.full_name} {verdict}: {reason[:200]}\n  {samples[0].summary()[:400]}", flush=True
        )
    return Counter([verdict])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators; by default, all")
    parser.add_argument("--samples", type=int, default=8, help="float samples of each operator")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    operators: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for op in op_db:
        if options.names and op.full_name not in options.names:
            continue
        if any(word in f"{op.name}_" for word in UNDEFINED):
            continue
        torch.manual_seed(0)
        samples = samples_of(op, options.samples)
        # Most operators that kix lacks show it at once.
        probes = (
            [max(samples, key=lambda s: sum(x.numel() for x in tensors_of(s)))] if samples else []
        )
        if all(verdict_of(op, [probe])[0] == "refused" for probe in probes + samples[:1]):
            operators["not taken"] += 1
            continue
        operators["taken"] += 1
        verdicts += check(op, samples)
    print(f"operators: {dict(operators)}; samples of those taken: {dict(verdicts)}")
    return 1 if verdicts["different"] or verdicts["failed"] or not verdicts["equal"] else 0


if __name__ == "__main__":
    sys.exit(main())
