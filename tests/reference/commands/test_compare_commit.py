"""scripts/compare-commit.py must notice the smallest change, and allow only what it says it does.

The "new" program here is a wrapper that runs the real one and then changes what it wrote.
"""

import subprocess
import sys

import pytest
from conftest import BUILD, ROOT

WRAPPER = """#!{python} -S
import pathlib, subprocess, sys

def edit(name, change):
    path = pathlib.Path(name)
    if path.exists() and "out" in sys.argv:
        path.write_bytes(change(path.read_bytes()))

{before}
status = subprocess.call(["{program}", *sys.argv[1:]])
{after}
sys.exit(status)
"""
FLIP_ONE_BIT = 'edit("out/model.safetensors", lambda b: b[:-4] + bytes([b[-4] ^ 1]) + b[-3:])'
FLIP_A_SIGN = 'edit("out/model.safetensors", lambda b: b[:-1] + bytes([b[-1] ^ 128]))'
ADD_A_FIELD = """edit("out/all_results.json", lambda b: b'{"added": 1,' + b[1:])"""
RENAME_A_FIELD = 'edit("out/log.jsonl", lambda b: b.replace(b"step_ms", b"time_ms"))'
START_AFRESH = """
if "resumed" in sys.argv:
    subprocess.call(["rm", "-r", "resumed"])
"""


@pytest.mark.parametrize(
    ("before", "after", "strength", "expected"),
    [
        ("", "", "identical", "1 passed, 0 failed"),
        ("", FLIP_ONE_BIT, "compatible", "/bits: was"),
        ("", ADD_A_FIELD, "identical", "out/all_results.json/added: is new"),
        ("", ADD_A_FIELD, "compatible", "1 passed, 0 failed"),
        ("", RENAME_A_FIELD, "compatible", "out/log.jsonl/0/step_ms: is missing"),
        (START_AFRESH, "", "compatible", "does not go on from the old program's checkpoint"),
    ],
    ids=["same", "one-bit", "added-identical", "added-compatible", "renamed", "not-resumed"],
)
def test_verdict(tmp_path, before, after, strength, expected):
    check_verdict(tmp_path, "memory-plain-bert", before, after, strength, expected)


@pytest.mark.parametrize(
    ("after", "strength", "expected"),
    [
        (FLIP_ONE_BIT, "compatible", "1 passed, 0 failed"),
        (FLIP_ONE_BIT, "identical", "/bits: was"),
        (FLIP_A_SIGN, "compatible", "/bits: was"),
    ],
    ids=["one-bit-compatible", "one-bit-identical", "sign"],
)
def test_a_case_that_may_round_anew(tmp_path, after, strength, expected):
    check_verdict(tmp_path, "memory-host_weights-mlm-fp32", "", after, strength, expected)


def check_verdict(tmp_path, case, before, after, strength, expected):
    program, wrapper = BUILD / "train", tmp_path / "train"
    wrapper.write_text(
        WRAPPER.format(python=sys.executable, program=program, before=before, after=after)
    )
    wrapper.chmod(0o755)
    script = [sys.executable, ROOT / "scripts/compare-commit.py", "HEAD", "-k", case]
    options = ["--old", program, "--new", wrapper, "--strength", strength, "--cache", tmp_path]
    done = subprocess.run([*script, *options], capture_output=True, text=True, check=False)
    assert expected in done.stdout
    assert done.returncode == (0 if "passed" in expected else 1)
