#!/usr/bin/env bash
# Checks all C++ with clang-format and clang-tidy, and all Python with ruff and mypy. Needs a build.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${KIX_PYTHON:-$PWD/.venv/bin/python}

sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

echo "lint: clang-format"
sources '*.cpp' '*.h' '*.cu' | xargs -0 clang-format-22 --dry-run --Werror

echo "lint: ruff and mypy"
sources '*.py' | xargs -0 "$python" -m ruff check -q --config python/pyproject.toml
sources '*.py' | xargs -0 "$python" -m ruff format -q --check --config python/pyproject.toml
(cd python && "$python" -m mypy)

echo "lint: generated reference"
scripts/reference.sh --check

echo "lint: clang-tidy"
ninja -C build KixTidyScope >/dev/null
sources '*.cpp' | xargs -0 -n 4 -P "$(nproc)" \
  clang-tidy-22 -p build --quiet --load=build/scripts/tidy/libKixTidyScope.so
