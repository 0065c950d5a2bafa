#!/usr/bin/env python3
"""Compare the working tree's program with an earlier commit's, on tiny runs of everything.

Weights, logs, output files and exit codes are compared, times and paths aside. The new program
must also resume the old one's checkpoints to the same bits, open its models and token files, and
take all of its config keys. The wording on standard error is not compared.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from compare.cases import all_cases
from compare.programs import ROOT, build, build_commit, find_commit, git
from compare.runner import Comparison

LAST_RELEASE = "5cd851b"
DIFFERENCES_SHOWN = 5

# Results that were wrong in the last release, and so may differ in a compatible program. A row has
# a pattern for the case's name, a pattern for the start of the difference, and the reason.
CORRECTED = [
    (
        "ranks-zero2",
        r"\S+/ranks/\d+/(device|host)",
        "a run that offloads and accumulates takes layer-major order when that fits",
    ),
    (
        "ranks-zero3",
        r"\S+/ranks/\d+/(device|traffic)",
        "stage 3 keeps a span whole where splitting it took more memory than stage 2",
    ),
    (
        "option-mlm-data_seed",
        r"\S+(\.safetensors|loss|loss_sum|grad_norm|accuracy|perplexity|flops|flos)\b",
        "masks follow seed, as the manual says, and no longer data_seed",
    ),
    (
        "option-classification-best",
        r"resume",
        "a resumed run whose best checkpoint is gone compares only the evaluations to come",
    ),
    (
        ".*",
        r"\S+_(rouge[12L]|gen_len)\b",
        "ROUGE stems its words and gen_len leaves out padding, as in Hugging Face's scripts",
    ),
]

# A checkpoint's fingerprint gains an entry with every new key, which changes no result.
NEW_FINGERPRINT_ENTRY = re.compile(r"\S+/state\.json/run/.*: is new$")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("commit", nargs="?", default=LAST_RELEASE, help="the earlier commit (the last release)")
    add(
        "--strength",
        choices=["identical", "compatible"],
        default="identical",
        help="identical (the default) allows no difference; compatible allows new files and "
        "fields, other planned bytes, the corrected results that this script lists, and other "
        "rounding in classification and mlm",
    )
    add("-k", "--filter", default="", metavar="REGEX", help="run only the cases that match")
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--old", type=Path, metavar="PROGRAM", help="the commit's program, if it is built already")
    add("--new", type=Path, metavar="PROGRAM", help="the working tree's, likewise")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="what to build for and run on")
    add("--cache", type=Path, default=ROOT / "build", help="where its folder compare/ goes (build)")
    add("--jobs", type=int, default=os.cpu_count(), help="cases to run at once (one a core)")
    arguments = parser.parse_args()
    for program in (arguments.old, arguments.new):
        if program and not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program")
    return arguments


def correction(case: str, difference: str) -> str | None:
    for case_pattern, pattern, reason in CORRECTED:
        if re.fullmatch(case_pattern, case) and re.match(pattern, difference):
            return reason
    return None


def report(case: str, found: list[str], identical: bool) -> bool:
    """Prints what differs, and returns whether the case passed."""
    found = [difference for difference in found if not NEW_FINGERPRINT_ENTRY.match(difference)]
    for reason in sorted({correction(case, difference) or "" for difference in found} - {""}):
        print(f"corrected in {case}: {reason}")
    if not identical:
        found = [difference for difference in found if not correction(case, difference)]
    if found:
        print(f"FAILED {case}", *found[:DIFFERENCES_SHOWN], sep="\n    ", flush=True)
    if len(found) > DIFFERENCES_SHOWN:
        print(f"    and {len(found) - DIFFERENCES_SHOWN} more")
    return not found


def main() -> int:
    arguments = parse_arguments()
    cases = {case.name: case for case in all_cases()}
    names = [name for name in ["keys", *cases] if re.search(arguments.filter, name)]
    if not names:
        sys.exit(f"no case matches {arguments.filter}; --list prints their names")
    if arguments.list:
        print(*names, sep="\n")
        return 0

    commit = find_commit(arguments.commit)
    if not commit and not arguments.old:
        if arguments.commit != LAST_RELEASE:
            sys.exit(f"this repository has no commit {arguments.commit}")
        print(f"skipped: this copy lacks commit {LAST_RELEASE}, and could not fetch it")
        print(f"0 passed, 0 failed, {len(names)} skipped")
        return 0

    cache, cuda = arguments.cache.resolve() / "compare", arguments.device == "cuda"
    try:
        old = arguments.old or build_commit(commit or "", cache, cuda)
        new = arguments.new or build(ROOT, cuda)
    except subprocess.CalledProcessError as error:
        sys.exit(f"the build failed: {error}")
    identical = arguments.strength == "identical"
    comparison = Comparison(old.resolve(), new.resolve(), cache, identical, arguments.device)
    checks = {name: partial(comparison.compare_case, case) for name, case in cases.items()}
    manual = git("show", f"{commit}:docs/config.md") or ""
    checks["keys"] = partial(comparison.compare_keys, manual)

    can_start_ranks = shutil.which("mpirun") and not cuda
    skipped = [n for n in names if n in cases and cases[n].ranks > 1 and not can_start_ranks]
    for name in skipped:
        print(f"skipped {name}: it needs mpirun, and runs only on the CPU")
        names.remove(name)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = zip(names, pool.map(lambda name: checks[name](), names), strict=True)
        passed = sum(report(name, found, identical) for name, found in results)
    if passed < len(names):
        print(f"The outputs and commands are in {comparison.old_root} and {comparison.new_root}.")
    print(
        f"{passed} passed, {len(names) - passed} failed"
        + f", {len(skipped)} skipped" * bool(skipped)
    )
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
