#!/usr/bin/env bash
# Prints the folder of a Python environment that has the packages of a requirements file, making it
# on first use. It lives in the user's cache, as PyTorch is large.
set -euo pipefail

requirements=$1
key=$({ python3 --version && cat "$requirements"; } | sha256sum | cut -c 1-12)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/ballast/python-$key
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock" && flock 9 # a second caller waits for the first to install
if [[ ! -e $folder/ready ]]; then
    echo "Installing the packages of $requirements into $folder" >&2
    python3 -m venv --clear "$folder" >&2
    "$folder/bin/pip" install --quiet --no-compile --no-cache-dir -r "$requirements" >&2
    touch "$folder/ready"
fi
echo "$folder"
