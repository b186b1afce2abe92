# Each target installs what is missing first.
.PHONY: build run test lint setup setup-build

build: build/build.ninja
	ninja -C build -j $$(nproc)

run: build
	build/bin/kix-tune run problems/*.mlir

test: setup build
	ctest --test-dir build --output-on-failure -j $$(nproc)

lint: setup build
	scripts/lint.sh

# Everything, PyTorch included. Building and running need only setup-build.
setup: setup-build
	@scripts/setup.sh python

setup-build:
	@scripts/setup.sh

build/build.ninja: | setup-build
	cmake -S . -B build -G Ninja -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
