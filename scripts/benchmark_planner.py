#!/usr/bin/env python3
"""Compare the planner's choices and estimates with measurements, on a GPU.

For each pair of model and memory limit, `sweep` times its strategies at one batch size, and then a
run with "memory": "auto" is timed just as briefly. These variables imitate a desktop:

    BALLAST_LINK_SLOWDOWN=4 BALLAST_THREADS=4 scripts/benchmark_planner.py
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.inputs import config_of, write_config, write_random_tokens
from bench.program import BenchmarkError, StepLog, run_train, train
from bench.rows import AUTO, BERT_LARGE, BF16, FP16, T5_BASE, T5_LARGE, Row, Settings, bert

BERT_BASE = bert(768, 12)
NOTHING_FITS = 2  # A sweep's exit status.
WARM_UP, TIMED = 2, 5
STEPS = WARM_UP + TIMED + 1  # The last step's time lacks its update.

# A name, the model, the batch, and the limits in GiB.
CASES: list[tuple[str, Settings, int, list[float]]] = [
    ("bert-base", BERT_BASE, 32, [0.75, 1.5, 2.5, 4]),
    ("bert-large", BERT_LARGE, 32, [2, 5.25, 7.25, 11]),
    ("t5-base", T5_BASE, 16, [2.5, 5.25]),
    ("t5-large", T5_LARGE, 16, [7.25, 15]),
]


class Sweeps:
    """The sweeps of one model under falling limits.

    A strategy that still fits does the same work as before, so it is not timed again. Of those that
    no longer fit, only accumulation can adapt."""

    def __init__(self, options: argparse.Namespace, config: Path, batch: int) -> None:
        self.options = options
        self.arguments = ["sweep", config, "--json", "--batch_sizes", batch]
        self.rows: list[Settings] | None = None

    def run(self, *flags: object) -> list[Settings]:
        output, messages = run_train(
            self.options, [*self.arguments, *flags], statuses=(0, NOTHING_FITS)
        )
        if not output:
            raise BenchmarkError(messages.strip())
        return [row for row in json.loads(output)["rows"] if row["fits"]]

    def step_times(self, limit: int) -> dict[str, float]:
        """The milliseconds of each strategy that fits."""
        if self.rows is None:
            self.rows = self.run("--device_memory_limit", limit)
        too_large = [row["strategy"] for row in self.rows if row["device_bytes"] > limit]
        self.rows = [row for row in self.rows if row["strategy"] not in too_large]
        if "accumulation" in too_large:
            self.rows += self.run("--device_memory_limit", limit, "--strategies", "accumulation")
        if not self.rows:
            raise BenchmarkError("no strategy of the sweep fits")
        return {row["strategy"]: round(row["step_ms"], 1) for row in self.rows}


def compare(
    options: argparse.Namespace, config: Path, batch: int, limit: int, sweep: dict[str, float]
) -> Settings:
    log = StepLog(config.parent)
    flags = ["--max_steps", STEPS, "--train_batch_size", batch, "--device_memory_limit", limit]
    train(options, config, *flags)
    log.check()
    memory = json.loads((config.parent / "output/memory.json").read_text())
    auto_ms = statistics.mean(step["step_ms"] for step in log.steps[WARM_UP:-1])
    sweep_ms = min(sweep.values())
    return {
        "auto_ms": round(auto_ms, 1),
        "sweep_ms": sweep_ms,
        "auto_over_sweep": round(auto_ms / sweep_ms, 3),
        "predicted_over_measured": round(memory["predicted_step_ms"] / auto_ms, 3),
        "auto": memory["settings"],
        "sweep": sweep,
    }


def compare_limits(
    row: Row, limits: list[float], options: argparse.Namespace, folder: Path
) -> Iterator[Settings]:
    config = write_config(row, options, folder)
    write_random_tokens(folder / "tokens.jsonl", STEPS * row.batch, config_of(row, options, folder))
    sweeps = Sweeps(options, config, row.batch)
    for gib in sorted(limits, reverse=True):
        limit = int(gib * 2**30)
        try:
            result = compare(options, config, row.batch, limit, sweeps.step_times(limit))
        except (BenchmarkError, OSError) as error:
            result = {"failed": str(error)}
        yield {"limit_gib": gib} | result


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", default="./train", help="the program")
    parser.add_argument("--verbose", action="store_true", help="show what each run prints")
    parser.set_defaults(under="")
    options = parser.parse_args()

    failed = False
    for name, model, batch, limits in CASES:
        row = Row(model, batch, 0, AUTO | (BF16 if model["model_type"] == "t5" else FP16))
        with tempfile.TemporaryDirectory() as folder:
            for result in compare_limits(row, limits, options, Path(folder)):
                failed |= "failed" in result
                print(json.dumps({"model": name} | result), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
