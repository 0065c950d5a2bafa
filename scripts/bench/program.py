"""Runs ./train, to its end or until its log holds enough steps."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.rows import Settings

POLL_SECONDS = 0.05


class BenchmarkError(Exception):
    """A row could not be timed."""


def run_train(
    options: argparse.Namespace,
    arguments: Sequence[object],
    gpu_profile: str = "",
    is_done: Callable[[], bool] | None = None,
    statuses: Sequence[int] = (0,),
) -> tuple[str, str]:
    """Returns its output and its messages. It is stopped as soon as `is_done` says so."""
    command = [*shlex.split(options.under), options.train, *map(str, arguments)]
    environment = os.environ | ({"BALLAST_GPU_PROFILE": gpu_profile} if gpu_profile else {})
    stopped = False
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment) as process:
            while is_done and not stopped and process.poll() is None:
                time.sleep(POLL_SECONDS)
                stopped = is_done()
            if stopped:
                process.terminate()  # A run that saves nothing ends at once.
        stdout.seek(0)
        stderr.seek(0)
        output, messages = stdout.read(), stderr.read()
    failed = process.returncode not in statuses and not stopped
    if failed or options.verbose:
        print(messages, file=sys.stderr, flush=True)
    if failed:
        raise BenchmarkError(f"{shlex.join(command)} ended with status {process.returncode}")
    return output, messages


def train(options: argparse.Namespace, *arguments: object) -> str:
    return run_train(options, arguments)[0]


class StepLog:
    """The log.jsonl of a run that is about to start, which can be read while it grows."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "output/log.jsonl"
        self.path.unlink(missing_ok=True)
        self.steps: list[Settings] = []
        self.offset = 0

    def read(self) -> list[Settings]:
        """Returns all the steps so far."""
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(self.offset)
                *lines, _unfinished = file.read().split(b"\n")
            self.offset += sum(len(line) + 1 for line in lines)
            self.steps += map(json.loads, lines)
        return self.steps

    def check(self) -> None:
        if any(step["skipped"] or step["loss"] is None for step in self.read()):
            raise BenchmarkError("a step was skipped, or its loss was not finite")
