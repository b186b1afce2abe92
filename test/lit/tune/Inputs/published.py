"""Usage: published.py RUNS < rank.json. Holds `rank --json` to each run file's `expected`."""

import json
import sys
from pathlib import Path

groups = {group["key"]: group["runs"] for group in json.load(sys.stdin)["groups"]}
files = sorted(Path(sys.argv[1]).glob("*.json"))
assert len(files) == 5
for file in files:
    expected = json.loads(file.read_text())["expected"]
    ranks = {run["digest"]: run["rank"] for run in groups[expected["comparisonKey"]]}
    assert sorted(ranks.values()) == [1, 2], (file, ranks)
    assert ranks[expected["runDigest"]] == expected["rank"], (file, ranks)
