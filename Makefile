# Each target installs what is missing first.
.PHONY: build run test lint setup

build: build/build.ninja
	ninja -C build

run: build
	build/bin/kix-tune run problems/*.mlir

test: build
	ctest --test-dir build --output-on-failure -j $$(nproc)

lint: build
	scripts/lint.sh

setup:
	@scripts/setup.sh

build/build.ninja: | setup
	cmake -S . -B build -G Ninja -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
