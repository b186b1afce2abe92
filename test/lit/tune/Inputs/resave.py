"""Usage: resave.py FROM TO. Copies a folder as a Windows editor or a JSON tool might save it."""

import json
import shutil
import sys
from pathlib import Path

shutil.copytree(sys.argv[1], sys.argv[2])
for file in Path(sys.argv[2]).rglob("*"):
    if file.suffix not in (".json", ".mlir", ".ptx"):
        continue
    text = file.read_text()
    # An artefact is known by the digest of its text.
    if file.suffix == ".json" and file.parent.name != "artifacts":
        text = json.dumps(json.loads(text, object_pairs_hook=lambda p: dict(p[::-1])), indent=4)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
