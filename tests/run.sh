#!/usr/bin/env bash
# Runs test programs side by side, and ends with the sum of their counts. PROGRAM:WORD runs only
# the tests whose names hold the word. It fails if no test passed, since a run in which every test
# was skipped has shown nothing.
set -uo pipefail

# Whether tests can keep their files, scripts among them, in memory. Syncing them to a disk would take
# nearly half of a tiny run's time.
has_memory_folder() {
    local options free_kib
    options=$(findmnt -no OPTIONS /dev/shm 2>/dev/null) && [[ -w /dev/shm && $options != *noexec* ]] &&
        free_kib=$(df --output=avail /dev/shm | tail -n 1) && ((free_kib > 4 << 20))
}
export scratch=${TMPDIR:-$(has_memory_folder && echo /dev/shm || echo /tmp)}
export OPENBLAS_NUM_THREADS=1 # or it starts threads in each process, which Ballast at once ends

run_one() {
    local command output status
    IFS=: read -ra command <<<"$1"
    case $1 in
    */test_memory | */test_training | */gpu/*) ;; # only a real disk checks direct I/O's alignment
    *) export TMPDIR=$scratch ;;
    esac
    # The programs fill the cores between them. The unit tests and ThreadSanitizer keep their threads.
    [[ $1 != */runs/* || $1 == */thread/* ]] || export BALLAST_THREADS=${BALLAST_THREADS:-1}
    output=$("${command[@]}" 2>&1)
    status=$?
    if [[ $status -ne 0 && ! $output =~ [1-9][0-9]*\ failed,\ [0-9]+\ skipped$ ]]; then
        output+=$'\n'"$(basename "${command[0]}"): 0 passed, 1 failed, 0 skipped"
    fi
    printf '%s\n' "$output"
}
export -f run_one

# shellcheck disable=SC2016 # $1 belongs to the inner shell
printf '%s\0' "$@" | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" bash -c 'run_one "$1"' _ | awk '
    { print; fflush() }
    /^[a-z_0-9]+: [0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/ { p += $2; f += $4; s += $6 }
    END { printf "%d passed, %d failed, %d skipped\n", p, f, s; exit f > 0 || p == 0 }'
