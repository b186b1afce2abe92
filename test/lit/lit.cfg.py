"""Runs the RUN lines of the .mlir and .test files below this folder."""

# ruff: noqa: F821 (lit defines `config` and `lit_config`)
import os
from pathlib import Path

import lit.formats

build = Path(lit_config.params["build"]).resolve()
root = Path(__file__).resolve().parents[2]

config.name = "kix"
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(root / "test" / "lit")
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(build / "test" / "bin"), lit_config.params["llvm"], os.environ["PATH"]]
)
config.substitutions.append(("%root", str(root)))
config.substitutions.append(("%build", str(build)))

# Outside data is not part of the repository. Tests that need it say `REQUIRES: shared-data`.
shared = Path(os.environ.get("KIX_SHARED", root.parent / "shared"))
config.substitutions.insert(0, ("%{shared}", str(shared)))
if (shared / "data").is_dir():
    config.available_features.add("shared-data")
