"""Times Ballast on a row: its training steps, its generation or its tokenizing."""

import argparse
import json
import math
import re
import statistics
import time
from pathlib import Path

from bench.inputs import config_of, write_config, write_random_sources, write_random_tokens
from bench.program import BenchmarkError, StepLog, run_train, train
from bench.rows import TOKENIZING, Row, Settings

ROUNDS = 3
# Warm-up is this many steps, and then those that end within this share of the time to measure.
WARM_UP_STEPS, WARM_UP_SHARE = 2, 1 / 30
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def seconds_of(steps: list[Settings]) -> float:
    return float(sum(step["step_ms"] for step in steps)) / 1e3


def steps_to_fill(steps: list[Settings], seconds: float) -> int:
    """How many of the first steps last that long. It is more than there are if all do not."""
    for count, step in enumerate(steps):
        if seconds <= 0:
            return count
        seconds -= step["step_ms"] / 1e3
    return len(steps) + (seconds > 0)


def timed_steps(log: list[Settings], seconds: float) -> list[Settings]:
    """The steps after warm-up that fill the time in equal rounds, or none if there are too few."""
    steps = log[WARM_UP_STEPS:-1]  # The time of a run's last step lacks its update.
    steps = steps[steps_to_fill(steps, WARM_UP_SHARE * seconds) - 1 :]
    count = ROUNDS * math.ceil(steps_to_fill(steps, seconds) / ROUNDS)
    return steps[:count] if count <= len(steps) else []


def planned_memory(messages: str) -> Settings:
    """From the table that a run prints as it starts, as one that is stopped has no memory.json."""
    amount = r"\s+(?:-|([\d.]+) (\w+))"
    total = re.search(rf"^  total{amount}{amount}", messages, re.MULTILINE)
    if not total:
        raise BenchmarkError("the run did not print its memory")
    device, host = (float(total[i] or 0) * UNITS[total[i + 1] or "B"] / 2**30 for i in (1, 3))
    return {"device_gib": round(device, 3), "host_gib": round(host, 2)}


def run_steps(
    row: Row, options: argparse.Namespace, folder: Path, batch: int, guess_ms: float
) -> tuple[list[Settings], str]:
    """Returns the log and the messages of a run that is stopped once it has filled the time."""
    steps = math.ceil(1.1e3 * options.seconds / guess_ms) + WARM_UP_STEPS + ROUNDS + 1
    if row.has_random_tokens:  # If the guess is too high, a second epoch begins.
        write_random_tokens(folder / "tokens.jsonl", steps * batch, config_of(row, options, folder))
    flags = ["--memory_breakdown", "--per_device_train_batch_size", batch // row.micro_batches]
    if row.micro_batches > 1:
        flags += ["--gradient_accumulation_steps", row.micro_batches]

    log = StepLog(folder)
    may_stop = not options.under  # A profiler writes its report when the run ends by itself.
    _, messages = run_train(
        options,
        [folder / "config.json", *flags, "--max_steps", 4 * steps if may_stop else steps],
        row.gpu_profile,
        (lambda: bool(timed_steps(log.read(), options.seconds))) if may_stop else None,
    )
    log.check()
    return log.steps, messages


def time_steps(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    config = write_config(row, options, folder)
    batch = row.batch or json.loads(train(options, "plan", config, "--json"))["largest_micro_batch"]
    log, messages = run_steps(row, options, folder, batch, row.guess_ms)
    while not (timed := timed_steps(log, options.seconds)):
        guess_ms = 0.9 * statistics.median(step["step_ms"] for step in log)
        log, messages = run_steps(row, options, folder, batch, guess_ms)
    round_steps = len(timed) // ROUNDS
    rounds = [timed[i : i + round_steps] for i in range(0, len(timed), round_steps)]
    step_ms = statistics.median(statistics.mean(s["step_ms"] for s in r) for r in rounds)
    return {
        "batch": batch,
        "step_ms": round(step_ms, 1 if step_ms >= 10 else 2),
        "timed_seconds": round(seconds_of(timed), 1),
        "samples_s": round(1e3 * batch / step_ms, 1),
        "tokens_a_sample": round(statistics.mean(s["tokens"] / s["samples"] for s in timed), 1),
    } | planned_memory(messages)


def time_generation(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    """Evaluation on one batch warms a run up, and the prediction that follows is timed. It cannot
    be stopped by the clock, so if it was too short another run adds the rest."""
    config, settings = write_config(row, options, folder), config_of(row, options, folder)
    warm_up, sources = folder / "warm-up.jsonl", folder / "tokens.jsonl"
    write_random_sources(warm_up, row.batch, settings, labelled=True)
    files = ["--validation_file", warm_up, "--test_file", sources]
    batches, seconds, batch_ms = 0, 0.0, row.guess_ms
    while seconds < options.seconds:
        more = math.ceil(1.02e3 * (options.seconds - seconds) / batch_ms)
        write_random_sources(sources, more * row.batch, settings)
        train(options, config, "--per_device_eval_batch_size", row.batch, *files)
        results = json.loads((folder / "output/predict_results.json").read_text())
        batches, seconds = batches + more, seconds + results["predict_runtime"]
        batch_ms = 1e3 * seconds / batches
        if options.under:  # One profile is enough.
            break
    memory = json.loads((folder / "output/memory.json").read_text())
    return {
        "batch": row.batch,
        "batch_ms": round(batch_ms, 1),
        "timed_seconds": round(seconds, 1),
        "device_gib": round(memory["device"]["planned"] / 2**30, 3),
    }


def time_tokenizing(options: argparse.Namespace, folder: Path) -> Settings:
    files = ["--train_file", options.squad, "--tokenizer_name", options.tokenizer]
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        train(options, "tokenize", *files, "--token_cache_dir", folder, "--overwrite_cache")
        seconds.append(time.perf_counter() - start)
    return {"seconds": round(statistics.median(seconds), 2)}


def time_row(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    if row is TOKENIZING:
        return time_tokenizing(options, folder)
    return (time_generation if row.generates else time_steps)(row, options, folder)
