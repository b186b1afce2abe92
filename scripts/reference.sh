#!/usr/bin/env bash
# Writes docs/reference/ from the TableGen files. With --check, fails if it is out of date.
set -euo pipefail
cd "$(dirname "$0")/.."
llvm=$(llvm-config-22 --prefix)
dialects=include/kix/Dialect

# generate KIND FILE...: one page from several files.
generate() {
  printf 'include "%s"\n' "${@:2}" |
    "$llvm/bin/mlir-tblgen" -I . -I include -I "$llvm/include" $1 | grep -v '^\[TOC\]$' | cat -s
}

pages=$(mktemp -d)
trap 'rm -r "$pages"' EXIT
generate "-gen-dialect-doc -dialect=kix" $dialects/Kix/{Problem,Kix,Core}Ops.td >"$pages/kix.md"
generate "-gen-dialect-doc -dialect=tile" $dialects/Tile/TileOps.td >"$pages/tile.md"
{
  echo "# Passes"
  for file in Kix/FrontendPasses Kix/GraphPasses Tile/TilePasses; do
    generate -gen-pass-doc $dialects/$file.td
  done
} >"$pages/passes.md"

if [[ ${1:-} != --check ]]; then
  mkdir -p docs/reference
  cp "$pages"/*.md docs/reference
elif ! diff -r "$pages" docs/reference; then
  echo "docs/reference is out of date: run scripts/reference.sh" >&2
  exit 1
fi
