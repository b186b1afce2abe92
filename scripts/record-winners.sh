#!/usr/bin/env bash
# Tunes problems/ on the simulator and replaces the winners shipped in manifests/. If any problem
# has no winner, nothing is replaced. It takes build/bin/kix-tune as it is.
# Further arguments go to `kix-tune run`, such as --budget 5m.
set -euo pipefail
cd "$(dirname "$0")/.."

# The journal is kept between calls, so that a second one goes on from the first one's trials.
store=build/shipped-winners
rm -rf "$store/runs" "$store/artifacts"
build/bin/kix-tune run problems/*.mlir --device sim --store "$store" "$@"

rm -rf manifests/runs manifests/artifacts
mkdir manifests/artifacts
cp -r "$store/runs" manifests/
# The PTX is left out: the schedule gives it again.
cp "$store"/artifacts/*.schedule.json manifests/artifacts
