#!/usr/bin/env bash
# Installs what Ballast needs and this machine lacks, saying what it installs, and then builds.
#
#   scripts/setup.sh [--no-build] [PACKAGE...]    PACKAGEs are further Debian packages
set -euo pipefail
cd "$(dirname "$0")/.."

build=true
if [[ ${1:-} == --no-build ]]; then
    build=false
    shift
fi
packages=(gcc make libc6-dev curl ca-certificates zlib1g-dev libopenblas-dev libstb-dev
    libutf8proc-dev libsnappy-dev libzstd-dev liblz4-dev libyaml-dev libcurl4-openssl-dev
    fonts-dejavu-core "$@")

as_root() {
    if [[ $EUID -eq 0 ]]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "This needs root, and there is no sudo. As root, run: $*" >&2
        exit 1
    fi
}

install() {
    echo "Installing $*"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" \
        >/dev/null
}

# Another package may provide one, as libcurl's three flavours do for each other.
is_installed() {
    [[ $1 == libcurl* && -x $(command -v curl-config) ]] ||
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

offered_version() {
    apt-cache policy "$1" | sed -n 's/ *Candidate: \([0-9]*\.[0-9]*\).*/\1/p'
}

# NVIDIA's Python packages of CUDA 13 make a whole toolkit, which those of CUDA 12 do not.
install_cuda_from_pip() {
    local home=/usr/local/cuda-13.0 work
    install g++ python3-venv
    echo "Installing CUDA 13.0 from NVIDIA's Python packages in $home"
    work=$(mktemp -d)
    python3 -m venv "$work/env"
    "$work/env/bin/pip" install -q --target "$work/packages" \
        'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,cublas]==13.0.2'
    ln -s lib "$work/packages/nvidia/cu13/lib64"
    as_root cp -RT "$work/packages/nvidia/cu13" "$home"
    rm -rf "$work"
}

# Does nothing without a GPU, or if a toolkit here suits the GPU and its driver. The packages named
# cuda-nvcc-* are there only if NVIDIA's own repository has been added.
set_up_cuda() {
    nvidia-smi -L >/dev/null 2>&1 || return 0
    scripts/cuda-toolkit.sh find >/dev/null && return 0
    as_root apt-get update -qq
    local release
    for release in $(apt-cache pkgnames cuda-nvcc- | sed -n 's/^cuda-nvcc-\([0-9-]*\)$/\1/p' | sort -rV); do
        if scripts/cuda-toolkit.sh suits "${release/-/.}"; then
            install g++ "cuda-nvcc-$release" "cuda-cudart-dev-$release" "libcublas-dev-$release"
            return
        fi
    done
    if scripts/cuda-toolkit.sh suits "$(offered_version nvidia-cuda-toolkit)"; then
        install g++ nvidia-cuda-toolkit
    elif scripts/cuda-toolkit.sh suits 13.0; then
        install_cuda_from_pip
    else
        echo "There is a GPU, but no CUDA toolkit on offer suits both it and its driver. Update the" \
            "driver, or add NVIDIA's package repository, and run this again. Until then," \
            "make CUDA=0 builds for the CPU." >&2
    fi
}

if command -v apt-get >/dev/null; then
    missing=()
    for package in "${packages[@]}"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || install "${missing[@]}"
    set_up_cuda
else
    echo "This is not Debian or Ubuntu, so nothing is installed. Ballast needs: ${packages[*]}" >&2
fi
if $build; then
    make
fi
