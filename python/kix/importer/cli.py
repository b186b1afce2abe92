"""kix-import: writes a PyTorch model as a kix problem."""

import argparse
import ast
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kix.draws import constructor_notes, record_constructor
from kix.importer import ModelFile, ModelFileError, UnsupportedError, import_file, limits

BAD_INPUT, INTERRUPTED = 2, 130


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        if equals:
            return name, ast.literal_eval(value)
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        pass
    raise argparse.ArgumentTypeError(f"expected NAME=VALUE with a Python literal, got {text!r:.80}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kix-import",
        description="Writes a PyTorch model as a kix problem. It runs the file's code.",
    )
    parser.add_argument(
        "model", type=Path, help="a file that defines Model, get_inputs and get_init_inputs"
    )
    parser.add_argument("-o", dest="output", type=Path, help="default: standard output")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="replace a module-level variable of the file",
    )
    parser.add_argument("--eval", action="store_true", help="trace in evaluation mode")
    parser.add_argument(
        "--no-axes", action="store_true", help="fix every extent, which traces faster"
    )
    parser.add_argument(
        "--constructor",
        action="store_true",
        help="write, for kix-tune emit, how the model draws its weights",
    )
    return parser


def _write(path: Path, text: str) -> None:
    """Replaces a regular file in one step."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_text(text, encoding="utf-8")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".kix-import.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _translate(options: argparse.Namespace) -> str:
    file = ModelFile(options.model, dict(options.set))
    if options.constructor:
        return json.dumps(record_constructor(file.model))
    imported = import_file(file, with_axes=not options.no_axes, training=not options.eval)
    text = imported.text + constructor_notes(file.model)
    if len(text) > limits.PROBLEM_BYTES:
        raise UnsupportedError(f"the problem is over the limit of {limits.PROBLEM_BYTES >> 20} MiB")
    return text


def _refuse(message: str) -> int:
    print(f"kix-import: error: {message}", file=sys.stderr)
    return BAD_INPUT


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    with contextlib.suppress(OSError):
        if options.output and options.output.samefile(options.model):
            parser.error("-o names the model's own file")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # The model may print.
            text = _translate(options)
    except (ModelFileError, UnsupportedError) as error:
        is_placed = str(options.model) in str(error)
        return _refuse(str(error) if is_placed else f"{options.model}: {error}")
    except RecursionError:
        return _refuse(f"{options.model}: its inputs or its layers nest too deeply")
    except MemoryError:
        return _refuse(f"{options.model}: there is not enough memory to import it")
    except KeyboardInterrupt:
        return INTERRUPTED
    try:
        if options.output:
            _write(options.output, text)
        else:
            print(text, end="", flush=True)
    except OSError as error:
        return _refuse(f"cannot write {options.output or 'standard output'}: {error.strerror}")
    return 0
