#!/usr/bin/env bash
# Packs a program that is already built into a wheel in FOLDER, and prints the wheel's path.
#
#   scripts/wheel.sh PROGRAM FOLDER
set -euo pipefail

BALLAST_PROGRAM=$(realpath "$1")
export BALLAST_PROGRAM
mkdir -p "$2"
folder=$(realpath "$2")
cd "$(dirname "$0")/.."
PATH=$(scripts/python-env.sh scripts/wheel-requirements.txt)/bin:$PATH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

quietly() {
    "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && return 1; }
}

quietly hatchling build --target wheel --directory "$work"

# auditwheel reads which versions of the system's libraries the program needs, and tags the wheel
# with the oldest manylinux that has them, so that pip refuses it where it would not start.
quietly auditwheel repair --wheel-dir "$work/tagged" "$work"/*.whl
wheel=$(basename "$work"/tagged/*.whl)
mv "$work/tagged/$wheel" "$folder"
echo "$folder/$wheel"
