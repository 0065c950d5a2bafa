#!/usr/bin/env bash
# For `make test-wheel`: packs the program that it is given, installs the wheel in a new virtual
# environment outside the tree, and uses it there with no environment variables.
# shellcheck disable=SC2317 # the tests are called through `check`
set -uo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
built=$(realpath "$1")
wheel=$(scripts/wheel.sh "$built" "$work") || exit
tools=$(scripts/python-env.sh scripts/wheel-requirements.txt) || exit
cd "$work" || exit
python3 -m venv --without-pip env || exit
"$tools/bin/pip" --python env/bin/python install --quiet --no-index --no-deps "$wheel" || exit
packages=$(echo "$work"/env/lib/python3*/site-packages)
cuda=$("$built" --version | sed -n 's/^CUDA \([0-9]*\)\..*/\1/p')

ballast() {
    env -i env/bin/ballast "$@"
}

the_command_is_the_program_itself() {
    cmp "$built" env/bin/ballast && ballast --version | grep -q '^Ballast '
}

it_needs_only_libraries_that_every_system_has() {
    [[ $wheel == *-py3-none-manylinux_2_* ]] &&
        ! readelf -d env/bin/ballast | grep NEEDED | grep -Ev '\[(lib(c|m|z|stdc\+\+|gcc_s)\.|ld-)'
}

the_demo_finds_its_files() {
    mkdir tiny
    echo '{"model_type": "bert", "vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1,
           "num_attention_heads": 1, "intermediate_size": 8}' >tiny/config.json
    printf '%s\n' '[PAD]' '[UNK]' '[CLS]' '[SEP]' '[MASK]' the a of >tiny/vocab.txt
    ballast demo --model_name_or_path null --config_name tiny --tokenizer_name tiny --device cpu \
        --max_steps 2 --token_cache_dir tokens >demo.log 2>&1 || { cat demo.log && return 1; }
    grep -q eval_f1 output/demo/all_results.json
}

it_requires_the_cublas_of_its_cuda() {
    local expected=
    [[ $cuda ]] && expected=nvidia-cublas
    [[ $cuda == 12 ]] && expected+=-cu12
    [[ $(sed -n '/extra ==/d; s/^Requires-Dist: \([a-z0-9-]*\).*/\1/p' \
        "$packages"/ballast_trainer-*/METADATA) == "$expected" ]]
}

# An empty library stands in for pip's, which is half a gigabyte. Another is on the loader's path.
it_prefers_the_cublas_that_pip_installed() {
    local library=$packages/nvidia/cublas/lib/libcublasLt.so.$cuda
    mkdir -p "$(dirname "$library")"
    cc -shared -o "$library" -x c /dev/null && cp "$library" . &&
        env -i LD_LIBRARY_PATH="$work" env/bin/ballast --version |
        grep -qxF "cuBLASLt: $(realpath "$library")"
}

passed=0 failed=0 skipped=0
check() {
    if "$1"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED wheel: $1"
    fi
}

check the_command_is_the_program_itself
check it_needs_only_libraries_that_every_system_has
check the_demo_finds_its_files
check it_requires_the_cublas_of_its_cuda
if [[ $cuda ]]; then
    check it_prefers_the_cublas_that_pip_installed
else
    echo 'skipped wheel: it_prefers_the_cublas_that_pip_installed, as the program has no CUDA'
    skipped=1
fi
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0))
