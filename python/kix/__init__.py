"""Compiles PyTorch modules to tuned H100 kernels."""

from importlib import metadata

from kix.importer import UnsupportedError
from kix.module import CompiledModule, compile
from kix.tuning import tune

__all__ = ["CompiledModule", "UnsupportedError", "compile", "tune"]

# An installed package is found by its entry point, and PyTorch refuses a second registration.
if not metadata.entry_points(group="torch_dynamo_backends", name="kix"):
    from torch._dynamo import register_backend

    from kix.backend import backend as _backend

    register_backend(_backend, name="kix")
