"""scripts/setup.sh against a stand-in for APT, on a system that lacks only the linters."""

import os
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts" / "setup.sh"
CUDA_FILES = (
    "bin/ptxas",
    "nvvm/libdevice/libdevice.10.bc",
    "include/cuda.h",
    "include/cublasLt.h",
    "include/cudnn.h",
)
TOOLS = {
    "sudo": 'exec "$@"',
    "dpkg-query": "[[ $3 == clang-tidy-22 ]] || echo installed",
    "apt-get": """
        [[ $1 == indextargets ]] && { echo file:/mirror/debian/; exit; }
        [[ " $* " == *" install "* ]] || exit 0
        suites=bookworm
        [[ $* =~ SourceParts=([^ ]+) ]] && suites+=" $(cat "${BASH_REMATCH[1]}"/*kix.list)"
        [[ $suites == *$SUITE* ]] || { echo "E: Unable to locate package" >&2; exit 100; }
        [[ $* == *--simulate* ]] || echo "installed ${*: -1}"
    """,
}

pytestmark = pytest.mark.skipif(not Path("/etc/apt/sources.list.d").is_dir(), reason="needs APT")


def set_up(folder, suite):
    for name in CUDA_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    for name, body in TOOLS.items():
        (folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / "bin" / name).chmod(0o755)
    environment = {
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "CUDA_HOME": str(folder),
        "TMPDIR": str(folder),
        "KIX_PYTHON": "python3",
        "SUITE": suite,
    }
    return subprocess.run(
        [SETUP, "python"], env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("suite", ["bookworm", "bookworm-security"])
def test_the_security_suite_is_added_whenever_a_missing_package_needs_it(tmp_path, suite):
    result = set_up(tmp_path, suite)
    assert (result.returncode, result.stdout) == (0, "installed clang-tidy-22\n")
    assert ("adding bookworm-security" in result.stderr) == (suite == "bookworm-security")


def test_a_package_in_no_suite_is_an_error(tmp_path):
    result = set_up(tmp_path, "none")
    assert (result.returncode, result.stdout) == (2, "")
    assert "APT cannot install these packages" in result.stderr
