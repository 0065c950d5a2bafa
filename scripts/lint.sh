#!/usr/bin/env bash
# Every linter on all the code, for `make lint`. The arguments are the compiler's flags.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

sources() {
    find . \( -name '.?*' -o -name build -o -name models -o -name output \) -prune -o \
        -type f -regextype posix-extended -regex ".*\.($1)" -printf '%P\0'
}

tidy() {
    local skipped='^$'
    [[ $* == *-isystem* ]] || skipped='^backend/cuda/|nccl|kernel_trace' # they need CUDA's headers
    sources c | grep -zEv "$skipped" |
        xargs -0 -P "$(nproc)" -I {} clang-tidy --quiet {} -- "$@" 2>&1 |
        { grep -v 'warnings\? generated' || true; }
}

format() {
    sources 'c|h|cu|cuh' | xargs -0 clang-format --dry-run --Werror
}

shell() {
    sources sh | xargs -0 shellcheck .ci/run
}

passed=0 failed=0
check() {
    if "$@"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED lint: $1"
    fi
}

python=$(scripts/python-env.sh scripts/lint-requirements.txt) || exit
check format
check scripts/check-includes.py
check tidy "$@"
check shell
check "$python/bin/ruff" check --quiet
check "$python/bin/ruff" format --check --quiet
check "$python/bin/mypy" --strict --no-error-summary scripts
echo "$passed passed, $failed failed"
((failed == 0))
