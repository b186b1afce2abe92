"""Usage: submission.py SCHEMAS FILE. Holds a submission to KernelIndex's schemas and rules."""

import hashlib
import json
import re
import sys
from pathlib import Path

import jsonschema
import yaml

schemas, file = Path(sys.argv[1]), Path(sys.argv[2])
submission = yaml.safe_load(file.read_text())
implementations = [entry["manifest"] for entry in submission["implementations"]]
manifests = submission["projects"] + submission["operations"] + submission["workloads"]
manifests += implementations + [part for run in submission["runs"] for part in run.values()]
for manifest in manifests:
    name = re.sub("(?<=.)([A-Z])", r"-\1", manifest["kind"]).lower()
    jsonschema.validate(
        manifest, json.loads((schemas / f"{name}.v1alpha1.schema.json").read_text())
    )

slugs = [manifest["metadata"]["name"] for manifest in submission["operations"] + implementations]
assert len(set(slugs)) == len(slugs), slugs
for entry in submission["runs"]:
    spec = entry["run"]["spec"]
    if "sourceNative" not in spec:
        for artifact in (spec["timing"]["rawSamples"], spec["evidence"]["logs"]):
            saved = file.with_name(f"{file.stem}-artifacts") / artifact["uri"].rsplit("/", 1)[1]
            assert artifact["digest"] == "sha256:" + hashlib.sha256(saved.read_bytes()).hexdigest()
print(len(submission["runs"]), "valid runs")
