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
    libutf8proc-dev libcurl4-openssl-dev fonts-dejavu-core "$@")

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

set_up_cuda() {
    nvidia-smi -L >/dev/null 2>&1 || return 0
    [[ -x $(command -v nvcc) || -x /usr/local/cuda/bin/nvcc ]] && return 0
    as_root apt-get update -qq
    local offered
    offered=$(apt-cache policy nvidia-cuda-toolkit | sed -n 's/ *Candidate: \([0-9]*\).*/\1/p')
    if ((${offered:-0} >= 12)); then
        install g++ nvidia-cuda-toolkit
    else
        echo "There is a GPU, but this system's packages have no CUDA toolkit 12 or later, so the" \
            "build is for the CPU. Install NVIDIA's toolkit and run make again." >&2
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
