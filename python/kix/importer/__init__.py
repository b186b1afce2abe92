"""Turns PyTorch modules into kix problems."""

from kix.importer.model_file import ModelFile, ModelFileError, import_file
from kix.importer.problem import UnsupportedError
from kix.importer.tracing import SEED_KEY, Imported, import_module

__all__ = [
    "SEED_KEY",
    "Imported",
    "ModelFile",
    "ModelFileError",
    "UnsupportedError",
    "import_file",
    "import_module",
]
