"""Finds and runs kix's programs."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path


class ToolError(RuntimeError):
    """One of kix's programs is missing, or refused its input."""


def find_tool(name: str) -> Path:
    """Looks in $KIX_BIN if it is set; else beside this package, then in PATH."""
    folder = os.environ.get("KIX_BIN")
    root = Path(__file__).resolve().parents[2]
    # In a checkout, after `cmake --install`, and after `pip install`.
    beside = [root / "build" / "bin", root.parent.parent / "bin", sysconfig.get_path("scripts")]
    search = folder or os.pathsep.join([*map(str, beside), os.environ.get("PATH", "")])
    found = shutil.which(name, path=search)
    if found is None:
        raise ToolError(f"cannot find {name}; run `make build`, or set KIX_BIN to its folder")
    return Path(found).resolve()


def run_tool(name: str, *arguments: object, show_progress: bool = False) -> str:
    """Gives the standard output, even if a check failed. Any other failure is a ToolError."""
    ended = subprocess.run(
        [find_tool(name), *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if show_progress else subprocess.PIPE,
        text=True,
        errors="replace",
        check=False,
    )
    if ended.returncode != 0 and not (ended.returncode == 1 and ended.stdout):
        raise ToolError(
            (ended.stderr or "").strip() or f"{name} failed with status {ended.returncode}"
        )
    return ended.stdout
