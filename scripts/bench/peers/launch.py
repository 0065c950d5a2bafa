"""Runs a row's peer in a process of its own, which leaves nothing behind on the GPU."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.inputs import config_of
from bench.program import BenchmarkError, train
from bench.rows import TOKENIZING, Peer, Row, Settings

# The program of each engine, and the packages that it needs.
ENGINES = {
    "eager": ("training", ["torch", "transformers"]),
    "compiled": ("training", ["torch", "transformers"]),
    "deepspeed": ("training", ["torch", "transformers", "deepspeed"]),
    "generate": ("generation", ["torch", "transformers"]),
    "sentence-transformers": ("embedding", ["torch", "sentence_transformers"]),
    "tokenizers": ("tokenizing", ["tokenizers"]),
}


def run_command(command: list[str], verbose: bool, environment: Settings | None = None) -> Settings:
    """Returns the last JSON object that it prints on a line, or else the time that it took."""
    start = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", check=False, env=environment
    )
    seconds = time.perf_counter() - start
    if done.returncode or verbose:
        print(done.stdout, done.stderr, sep="", file=sys.stderr, flush=True)
    if done.returncode:
        raise BenchmarkError(f"{command[0]} ended with status {done.returncode}")
    for line in reversed(done.stdout.splitlines()):
        try:
            result = json.loads(line)
        except ValueError:
            continue
        if isinstance(result, dict):
            return result
    return {"wall_seconds": round(seconds, 2)}


def write_job(
    row: Row, peer: Peer, options: argparse.Namespace, folder: Path, ours: Settings
) -> Path:
    """The row has just run in `folder`. The peer gets the same token ids, and as much time."""
    examples = folder / "tokens.jsonl"
    if not row.has_random_tokens and row is not TOKENIZING:
        examples.write_text(train(options, "tokenize", folder / "config.json", "--json"))
    job = {
        "engine": peer.engine,
        "model": row.model,
        "config": config_of(row, options, folder) | peer.settings,
        "examples": str(examples),
        "batch": peer.batch or row.batch,
        "micro_batches": row.micro_batches,
        "seconds": max(options.seconds, ours.get("timed_seconds", 0)),
    }
    path = folder / "job.json"
    path.write_text(json.dumps(job))
    return path


def time_peer(
    row: Row, peer: Peer, options: argparse.Namespace, folder: Path, ours: Settings
) -> Settings:
    program, packages = ENGINES[peer.engine]
    for package in [*packages, *(["peft"] if row.settings.get("use_peft") else [])]:
        if not importlib.util.find_spec(package):
            return {"engine": peer.engine, "skipped": f"{package} is not installed"}
    job = write_job(row, peer, options, folder, ours)
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", f"bench.peers.{program}", str(job)]
    return {"engine": peer.engine} | run_command(command, options.verbose, environment)


def speedup(ours: Settings, theirs: Settings) -> float | None:
    """How many times faster Ballast is for each sample, if both sides give the same measure."""
    for key in ("step_ms", "batch_ms", "seconds"):
        if all(isinstance(side.get(key), int | float) and side[key] > 0 for side in (ours, theirs)):
            batch = theirs.get("batch")
            has_batch = "batch" in ours and isinstance(batch, int) and batch > 0
            more_samples = ours["batch"] / batch if has_batch else 1
            return round(float(more_samples * theirs[key] / ours[key]), 2)
    return None
