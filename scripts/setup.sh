#!/usr/bin/env bash
# Installs what kix needs and this machine lacks, and says what it does.
#   setup.sh          Debian packages, and CUDA's tools and headers where there is no toolkit
#   setup.sh python   also the linters, and a virtual environment with PyTorch
#   setup.sh ci       also Chromium, Slurm and a schema validator, without which some tests are skipped
set -euo pipefail
cd "$(dirname "$0")/.."

debian_packages=(
  ca-certificates ccache cmake ninja-build
  clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools
  libcli11-dev libgmock-dev libgtest-dev libssl-dev libyaml-cpp-dev libzstd-dev nlohmann-json3-dev
  python3 python3-venv
)
if [[ ${1:-} == python ]]; then
  debian_packages+=(clang-format-22 clang-tidy-22 libclang-22-dev)
fi
if [[ ${1:-} == ci ]]; then
  debian_packages+=(chromium munge slurm-client slurmctld slurmd python3-jsonschema python3-yaml)
fi
cuda_prefix=$PWD/.toolchain/cuda

say() { echo "setup: $*" >&2; }
fail() { say "error: $*"; exit 2; }
have() { command -v "$1" >/dev/null; }

can_install() { apt-get install --simulate -qq --no-install-recommends "$@" >/dev/null; }

# Debian 12 has LLVM 22 in its security suite, which a minimal system does not list. Prints a folder
# of APT's sources with that suite added, so that the system's own stay as they are.
sources_with_security_suite() {
  local folder mirror
  folder=$(mktemp -d)
  chmod 755 "$folder"
  cp -rT /etc/apt/sources.list.d "$folder"
  # shellcheck disable=SC2016 # The field is APT's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
  [[ -z $mirror ]] || echo "deb ${mirror%/}-security bookworm-security main" >"$folder/security-for-kix.list"
  echo "$folder"
}

install_debian_packages() {
  if ! have dpkg-query; then
    say "this is not Debian; install the equivalents of: ${debian_packages[*]}"
    return
  fi
  local missing=() package as_root=() apt_options=() sources=
  for package in "${debian_packages[@]}"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    have sudo || fail "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing Debian packages (LLVM takes 1.7 GB): ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  if ! can_install "${missing[@]}" 2>/dev/null; then
    say "APT's sources lack some of them: adding bookworm-security for this install only"
    sources=$(sources_with_security_suite)
    apt_options=(-o "Dir::Etc::SourceParts=$sources")
    "${as_root[@]}" apt-get "${apt_options[@]}" update -qq || true
    can_install "${apt_options[@]}" "${missing[@]}" ||
      fail "APT cannot install these packages. On Debian 12, add the suite bookworm-security to its sources; elsewhere, see docs/installing.md"
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get "${apt_options[@]}" install -y -qq --no-install-recommends "${missing[@]}"
  [[ -z $sources ]] || rm -r "$sources"
}

# The same places as in cmake/KixDependencies.cmake.
has_cuda_file() {
  local root
  for root in "${CUDA_HOME:-/usr/local/cuda}" /usr/local/cuda "$cuda_prefix" /usr; do
    [[ -e $root/$1 || -e $root/targets/x86_64-linux/$1 ]] && return
  done
  [[ -e /usr/include/x86_64-linux-gnu/${1#include/} ]]
}

has_cuda() {
  local file
  for file in bin/ptxas nvvm/libdevice/libdevice.10.bc include/{cuda,cublasLt,cudnn}.h; do
    has_cuda_file "$file" || return
  done
}

install_cuda_from_conda_forge() {
  say "installing CUDA 13.0, cuBLAS and cuDNN from conda-forge into $cuda_prefix"
  "$1" create -q -y -p "$cuda_prefix" --override-channels -c conda-forge cuda-version=13.0 \
    cuda-nvcc-tools cuda-nvvm-tools cuda-crt-dev_linux-64 cuda-cudart-dev libcublas-dev libcudnn-dev
}

install_cuda_from_wheels() {
  say "no conda client: installing NVIDIA's CUDA 13.0, cuBLAS and cuDNN wheels into $cuda_prefix"
  local wheels=$cuda_prefix-wheels
  python3 -m venv "$wheels"
  "$wheels/bin/pip" install -q --no-deps --target "$wheels/files" 'nvidia-cuda-nvcc==13.0.*' \
    'nvidia-nvvm==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-runtime==13.0.*' \
    'nvidia-cuda-cccl==13.0.*' 'nvidia-cublas==13.1.*' 'nvidia-cudnn-cu13==9.*'
  mkdir -p "$cuda_prefix"
  cp -rlf "$wheels"/files/nvidia/{cu13,cudnn}/. "$cuda_prefix"
  rm -rf "$wheels"
}

install_cuda() {
  has_cuda && return
  local client
  if client=$(command -v micromamba || command -v mamba || command -v conda); then
    install_cuda_from_conda_forge "$client"
  else
    install_cuda_from_wheels
  fi
  has_cuda || fail "CUDA is still incomplete; install the CUDA 13 toolkit and cuDNN, and set CUDA_HOME"
}

install_python() {
  [[ -n ${KIX_PYTHON:-} || .venv/installed -nt python/pyproject.toml ]] && return
  say "installing PyTorch (5 GB) and the Python tools into .venv"
  python3 -m venv .venv
  .venv/bin/pip install -q -e 'python[dev]'
  touch .venv/installed
}

install_debian_packages
install_cuda
if [[ ${1:-} == python ]]; then install_python; fi
