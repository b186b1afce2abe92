"""Compiles a problem through a disk cache that processes share without locks."""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from kix.toolchain import find_tool, run_tool

MAX_ENTRIES = 512
MAX_BYTES = 256 << 20


@dataclasses.dataclass(frozen=True)
class Request:
    problem: str
    precision: str
    target: str
    schedule: str | None  # As JSON.
    store: Path | None


@dataclasses.dataclass(frozen=True)
class Artifact:
    case: dict[str, Any]
    ptx: str
    cubin: bytes
    schedule: dict[str, Any]

    @staticmethod
    def of(files: dict[str, bytes]) -> "Artifact":
        return Artifact(
            case=json.loads(files["case.json"]),
            ptx=files["kernel.ptx"].decode(),
            cubin=files.get("kernel.cubin", b""),
            schedule=json.loads(files["schedule.json"]),
        )


def cache_folder() -> Path:
    if folder := os.environ.get("KIX_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kix"


def compile_problem(request: Request) -> Artifact:
    entry = cache_folder() / f"{_key_of(request)}.case"
    # An entry that is missing or damaged is made again.
    with contextlib.suppress(OSError, zipfile.BadZipFile, zlib.error, KeyError, ValueError):
        with zipfile.ZipFile(entry) as archive:
            artifact = Artifact.of({name: archive.read(name) for name in archive.namelist()})
        with contextlib.suppress(OSError):
            os.utime(entry)
        return artifact

    files = _run_compiler(request)
    try:
        _write_entry(entry, files)
        _evict(entry.parent)
    except OSError as error:
        warnings.warn(
            f"kix cannot write its cache in {entry.parent}: {error.strerror}", stacklevel=1
        )
    return Artifact.of(files)


def _identity(program: Path) -> list[object]:
    status = program.stat()
    return [str(program), status.st_size, status.st_mtime_ns]


def _key_of(request: Request) -> str:
    # A run's file is named by its contents, so the names tell when a winner may have changed.
    runs = (request.store or Path(".kix")) / "runs"
    recorded = [] if request.schedule else sorted(file.name for file in runs.rglob("*.json"))
    parts = [
        _identity(find_tool("kix-opt")),
        [os.environ.get(name) for name in ("KIX_PTXAS", "KIX_MANIFESTS")],
        [request.problem, request.precision, request.target, request.schedule],
        request.store is None,
        recorded,
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _run_compiler(request: Request) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="kix-") as name:
        folder = Path(name)
        (folder / "module.mlir").write_text(request.problem, encoding="utf-8")
        options = [f"--precision={request.precision}", f"--target={request.target}"]
        if request.schedule:
            (folder / "schedule.json").write_text(request.schedule, encoding="utf-8")
            options.append(f"--schedule={folder / 'schedule.json'}")
        if request.store:
            options.append(f"--store={request.store}")
        run_tool("kix-opt", folder / "module.mlir", "--emit=case", "-o", folder / "case", *options)
        return {file.name: file.read_bytes() for file in (folder / "case").iterdir()}


def _write_entry(entry: Path, files: dict[str, bytes]) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        partial = Path(folder) / "entry"
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, contents in files.items():
                archive.writestr(name, contents)
        partial.replace(entry)


def _evict(folder: Path) -> None:
    """Removes the entries that were used longest ago. Other files are left alone."""
    entries = []
    for file in folder.glob("[0-9a-f]" * 64 + ".case"):
        with contextlib.suppress(FileNotFoundError):
            status = file.stat()
            entries.append((status.st_mtime_ns, status.st_size, file))
    total = 0
    for count, (_, size, file) in enumerate(sorted(entries, reverse=True), start=1):
        total += size
        if count > MAX_ENTRIES or total > MAX_BYTES:
            file.unlink(missing_ok=True)
