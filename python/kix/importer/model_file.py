"""Files in KernelBench's format: a class Model, get_inputs() and get_init_inputs()."""

import ast
import contextlib
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from kix.importer import limits
from kix.importer.axes import InputAxes
from kix.importer.initializers import FillRecorder
from kix.importer.messages import first_line, place_of
from kix.importer.problem import UnsupportedError
from kix.importer.structures import flatten, tensors_in
from kix.importer.tracing import Imported, import_module
from kix.importer.widths import with_width_axes

_ENTRY_POINTS = ("Model", "get_inputs", "get_init_inputs")
_RESERVED = ("inf", "nan", "none", "true", "false")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
# Widths cost a trace each. They are needed where weights alone would make a check slow.
_MANY_WEIGHTS, _FEW_LINES, _LEAST_WIDTH = 2**22, 100, 32


class ModelFileError(Exception):
    """The file cannot be read or run, or lacks what a setting names."""


class _Overrides(dict[str, Any]):
    """Module-level variables, of which some keep a given value whatever the file assigns."""

    def __init__(self, namespace: dict[str, Any], settings: Mapping[str, Any]) -> None:
        self._namespace, self._settings = namespace, settings
        self.unused = set(settings)

    def __getitem__(self, name: str) -> Any:
        return self._namespace[name]

    def __delitem__(self, name: str) -> None:
        del self._namespace[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._namespace[name] = self._setting(name, value)

    def _setting(self, name: str, value: Any) -> Any:
        self.unused.discard(name)
        sets_entry = any(setting.startswith(f"{name}_") for setting in self._settings)
        if sets_entry and name not in self._settings and type(value) in (tuple, list):
            return type(value)(self._setting(f"{name}_{i}", item) for i, item in enumerate(value))
        return self._settings.get(name, value)


def _parse(path: Path) -> ast.Module:
    try:
        with path.open("rb") as file:
            source = file.read(limits.MODEL_BYTES + 1)
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    if len(source) > limits.MODEL_BYTES:
        raise ModelFileError(f"{path} is over the limit of {limits.MODEL_BYTES >> 20} MiB")
    try:
        return ast.parse(source, str(path))
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise ModelFileError(f"{path}:{line}: {error.args[0]}") from None
    except (MemoryError, RecursionError):
        raise ModelFileError(f"{path} nests too deeply for Python's parser") from None


class ModelFile:
    """The file, executed with `settings` in place of its module-level variables.

    Variables computed from a changed one follow it. `NAME_0` is the first entry of a tuple.
    `edit` changes the parsed source before it runs.
    """

    def __init__(
        self,
        path: Path,
        settings: Mapping[str, Any] | None = None,
        edit: Callable[[ast.Module], ast.Module] = lambda tree: tree,
    ) -> None:
        self.path, self.settings, self._edit = path, dict(settings or {}), edit
        self._tree = edit(_parse(path))
        module = sys.modules["kix_model"] = types.ModuleType("kix_model")
        self.namespace = module.__dict__
        self.namespace["__file__"] = str(path)
        overrides = _Overrides(self.namespace, self.settings)
        with self._running():
            exec(compile(self._tree, str(path), "exec"), self.namespace, overrides)
        for name in _ENTRY_POINTS:
            if not callable(self.namespace.get(name)):
                raise ModelFileError(f"{path} does not define {name}")
        if overrides.unused:
            raise ModelFileError(
                f"{path} has no variable {min(overrides.unused)}; "
                f"its integers are {', '.join(self.integers()) or 'none'}"
            )

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Turns a failure of the user's code into an error that names its line."""
        folder = str(self.path.parent)
        sys.path.insert(0, folder)
        try:
            yield
        except (Exception, SystemExit) as error:
            place = place_of(error) or f" in {self.path}"
            raise ModelFileError(f"{type(error).__name__}{place}: {first_line(error)}") from error
        finally:
            with contextlib.suppress(ValueError):
                sys.path.remove(folder)

    def integers(self) -> dict[str, int]:
        """The module-level integers and the entries of short tuples, in the file's order."""
        found = {}
        for name, value in self.namespace.items():
            if type(value) is int:
                found[name] = value
            elif type(value) in (tuple, list) and len(value) <= limits.RANK:
                found |= {f"{name}_{i}": n for i, n in enumerate(value) if type(n) is int}
        return found

    def changed(self, settings: Mapping[str, Any]) -> "ModelFile":
        return ModelFile(self.path, self.settings | dict(settings), self._edit)

    def widths(self) -> dict[str, int]:
        """The large variables that follow no other. None, if the file might branch on them."""
        nodes = list(ast.walk(self._tree))
        asserted = {inner for n in nodes if isinstance(n, ast.Assert) for inner in ast.walk(n)}
        for node in set(nodes) - asserted:
            if isinstance(node, ast.Compare | ast.Mod) or getattr(node, "id", None) in (
                "min",
                "max",
            ):
                return {}
        integers = self.integers()
        found = {
            name: n for name, n in integers.items() if n >= _LEAST_WIDTH and _can_name_axis(name)
        }
        for name in list(found):
            with contextlib.suppress(ModelFileError):
                moved = self.changed({name: 2 * integers[name]}).integers()
                found = {k: n for k, n in found.items() if k == name or moved.get(k) == n}
        return found

    def init_inputs(self) -> list[Any]:
        return self._arguments_from("get_init_inputs")

    def model(self) -> torch.nn.Module:
        arguments = self.init_inputs()
        with self._running():
            model = self.namespace["Model"](*arguments)
        if not isinstance(model, torch.nn.Module):
            raise ModelFileError(f"{self.path}: Model is not a torch.nn.Module")
        return model

    def inputs(self) -> list[Any]:
        return self._arguments_from("get_inputs")

    def _arguments_from(self, function: str) -> list[Any]:
        with self._running():
            found = self.namespace[function]()
        if not isinstance(found, list | tuple):
            kind = "tensor" if torch.is_tensor(found) else type(found).__name__
            raise ModelFileError(f"{self.path}: {function} must give a list, not a {kind}")
        return list(found)

    @functools.cached_property
    def _input_shapes(self) -> list[tuple[int, ...]]:
        with FakeTensorMode(allow_non_fake_inputs=True):
            return [tuple(x.shape) for x in tensors_in(self.inputs())]

    @functools.cached_property
    def _all_but_shapes(self) -> str:
        """What reaches the model other than through the shapes of its inputs."""
        definitions = [
            node
            for node in self._tree.body
            if isinstance(node, ast.ClassDef | ast.FunctionDef)
            and node.name not in _ENTRY_POINTS[1:]
        ]
        named = {name for node in definitions for name in _global_names(node)}
        values = {n: v for n, v in self.namespace.items() if n in named and not callable(v)}
        with FakeTensorMode(allow_non_fake_inputs=True):
            plain = [x for x in flatten(self.inputs())[0] if not torch.is_tensor(x)]
            return repr((values, self.init_inputs(), plain))

    def input_axes(self) -> InputAxes:
        """The variables that are extents of inputs, and that nothing else depends on."""
        integers = self.integers()
        axes: list[dict[int, str]] = [{} for _ in self._input_shapes]
        extents = {extent for shape in self._input_shapes for extent in shape}
        for name, value in integers.items():
            if _can_name_axis(name) and value in extents:
                # First with the variables that follow it, and else with those held still.
                for position, dimension in self._extents(name, {}) or self._extents(name, integers):
                    axes[position].setdefault(dimension, name)
        return axes

    def _extents(self, name: str, held: dict[str, int]) -> list[tuple[int, int]]:
        """The inputs' dimensions that equal a variable, if changing it changes nothing else."""
        value = self.integers()[name]
        try:
            other = self.changed(held | {name: value + 1})
            if other._all_but_shapes != self._all_but_shapes:
                return []
            shapes = zip(self._input_shapes, other._input_shapes, strict=True)
            changes = {
                (position, dimension): pair
                for position, both in enumerate(shapes)
                for dimension, pair in enumerate(zip(*both, strict=True))
                if pair[0] != pair[1]
            }
        except (ModelFileError, ValueError):
            return []
        return list(changes) if set(changes.values()) == {(value, value + 1)} else []


def _can_name_axis(name: str) -> bool:
    return name.isascii() and name not in _RESERVED


def _global_names(definition: ast.stmt) -> set[str]:
    """The names that a definition takes from the module, found by compiling it."""

    def visit(code: types.CodeType) -> set[str]:
        names = {i.argval for i in dis.get_instructions(code) if i.opname in _GLOBAL_LOADS}
        return names.union(*(visit(c) for c in code.co_consts if isinstance(c, types.CodeType)))

    return visit(compile(ast.Module([definition], []), "", "exec"))


def _construct(file: ModelFile, recorder: FillRecorder) -> tuple[torch.nn.Module, list[Any]]:
    """On fake tensors, unless the file's code needs values."""
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)

    def build(function: Any) -> Any:
        try:
            with fake_mode, recorder:
                return function()
        except ModelFileError:
            with recorder:
                return function()

    return build(file.model), build(file.inputs)


def _import(file: ModelFile, input_axes: InputAxes | None, training: bool) -> tuple[Imported, int]:
    """Also gives the number of weights."""
    recorder = FillRecorder()
    with torch.random.fork_rng(devices=[]):
        model, inputs = _construct(file, recorder)
    imported = import_module(
        model if training else model.eval(),
        inputs,
        name=file.path.stem,
        input_axes=input_axes,
        fill_of=recorder.fill_or_range_of,
        is_live=False,
    )
    return imported, sum(parameter.numel() for parameter in model.parameters())


def import_file(file: ModelFile, *, with_axes: bool = True, training: bool = True) -> Imported:
    """Imports at any size without allocating. Raises ModelFileError or UnsupportedError."""
    input_axes = None
    with contextlib.suppress(ModelFileError), torch.random.fork_rng(devices=[]):
        input_axes = file.input_axes() if with_axes else None
    imported, weights = _import(file, input_axes, training)

    def reimport(settings: Mapping[str, int]) -> str | None:
        with contextlib.suppress(ModelFileError, UnsupportedError):
            return _import(file.changed(settings), input_axes, training)[0].text
        return None

    is_worth_traces = weights >= _MANY_WEIGHTS and imported.text.count("\n") <= _FEW_LINES
    if input_axes is not None and is_worth_traces:
        named = {axis for dimensions in input_axes for axis in dimensions.values()}
        widths = {name: n for name, n in file.widths().items() if name not in named}
        imported.text = with_width_axes(imported.text, widths, reimport)
    return imported
