#!/usr/bin/env python3
"""Compare the planner's choices and estimates with measurements, on a GPU.

For each pair of model and memory limit, `sweep` times its strategies at one batch size, and then a
run with "memory": "auto" is timed just as briefly. These variables imitate a desktop:

    BALLAST_LINK_SLOWDOWN=4 BALLAST_THREADS=4 scripts/benchmark_planner.py
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmark import (
    AUTO,
    BERT_LARGE,
    BF16,
    FP16,
    T5_LARGE,
    Row,
    Settings,
    bert,
    train,
    write_config,
    write_random_tokens,
)

BERT_BASE = bert(768, 12)
T5_BASE = T5_LARGE | {"d_model": 768, "num_layers": 12, "num_heads": 12, "d_ff": 3072}
WARM_UP, TIMED = 2, 5

# A name, the model, the batch, and the limits in GiB.
CASES: list[tuple[str, Settings, int, list[float]]] = [
    ("bert-base", BERT_BASE, 32, [0.75, 1.5, 2.5, 4]),
    ("bert-large", BERT_LARGE, 32, [2, 5.25, 7.25, 11]),
    ("t5-base", T5_BASE, 16, [2.5, 5.25]),
    ("t5-large", T5_LARGE, 16, [7.25, 15]),
]


def compare(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    config = write_config(row, options, folder)
    steps = WARM_UP + TIMED + 1  # The last step's time lacks its update.
    with_targets = row.model["model_type"] == "t5"
    write_random_tokens(folder / "tokens.jsonl", steps * row.batch, 384, with_targets)
    sweep = json.loads(train(options, "sweep", config, "--batch_sizes", row.batch, "--json"))
    train(options, config, "--max_steps", steps, "--train_batch_size", row.batch)
    log = [json.loads(line) for line in (folder / "output/log.jsonl").read_text().splitlines()]
    if any(step["skipped"] for step in log):
        raise RuntimeError("a step was skipped")
    memory = json.loads((folder / "output/memory.json").read_text())
    auto_ms = statistics.mean(step["step_ms"] for step in log[WARM_UP:-1])
    sweep_ms = 1e3 * row.batch / sweep["fastest"]["samples_per_second"]
    return {
        "auto_ms": round(auto_ms, 1),
        "sweep_ms": round(sweep_ms, 1),
        "auto_over_sweep": round(auto_ms / sweep_ms, 3),
        "predicted_over_measured": round(memory["predicted_step_ms"] / auto_ms, 3),
        "auto": memory["settings"],
        "sweep": {
            timed["strategy"]: round(1e3 * row.batch / timed["samples_per_second"], 1)
            for timed in sweep["rows"]
            if timed.get("samples_per_second")
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", default="./train", help="the program")
    parser.add_argument("--verbose", action="store_true", help="show what each run prints")
    parser.set_defaults(under="")
    options = parser.parse_args()

    random.seed(0)
    failed = False
    for name, model, batch, limits in CASES:
        precision = BF16 if model["model_type"] == "t5" else FP16
        for limit in limits:
            row = Row(model, batch, 0, precision | AUTO | {"device_memory_limit": f"{limit}GiB"})
            with tempfile.TemporaryDirectory() as folder:
                try:
                    result = compare(row, options, Path(folder))
                except RuntimeError as error:
                    result, failed = {"failed": str(error)}, True
            print(json.dumps({"model": name, "limit_gib": limit} | result), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
