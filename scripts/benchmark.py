#!/usr/bin/env python3
"""Time any rows of docs/performance.md in one go, with whole runs of ./train.

Weights are random, and so are tokens unless a row is on SQuAD or SST-2. At least ten seconds of
steps are timed, because a GPU slows down when it reaches its power limit. A step's time is the
median of three rounds' means, after warm-up. A run with a skipped step or a loss that is not finite
fails. The rows that generate give the mean time of a batch.
"""

import argparse
import json
import math
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Settings = dict[str, Any]


def bert(width: int, layers: int) -> Settings:
    return {
        "model_type": "bert",
        "vocab_size": 30522,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
    }


def modernbert(width: int, layers: int, inner: int) -> Settings:
    sizes = {"vocab_size": 50368, "intermediate_size": inner}
    return bert(width, layers) | sizes | {"model_type": "modernbert"}


def t5(heads: int, head_size: int, inner: int) -> Settings:
    return {
        "model_type": "t5",
        "vocab_size": 32128,
        "d_model": 1024,
        "num_layers": 24,
        "num_heads": heads,
        "d_kv": head_size,
        "d_ff": inner,
        "decoder_start_token_id": 0,
    }


# The loss scale must not grow in a row of many steps, or one of them would overflow and be skipped.
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 7, "loss_scale_window": 10**6}}
# At a lower scale many 8-bit gradients would be zero, and the GPU runs faster on zeros.
FP8 = {"fp16": {"enabled": True, "initial_scale_power": 12}, "fp8": True}
BF16 = {"bf16": True}
SMALL_GPU = {"device_memory_limit": "7.25GiB"}
HOST = {"device": "cpu"}
OPTIMIZER = {"zero_optimization": {"stage": 2, "offload_optimizer": HOST}}
DELAYED = {"zero_optimization": {"stage": 2, "offload_optimizer": HOST | {"delayed_update": True}}}
STREAMED = {"zero_optimization": {"stage": 3, "offload_optimizer": HOST, "offload_param": HOST}}
RECOMPUTE = {"gradient_checkpointing": True}
CHECKPOINTS = {"activation_checkpointing": {"cpu_checkpointing": True}}
INT8 = {"optimizer_state_dtype": "int8"}
AUTO = {"memory": "auto"}
LORA = {"use_peft": True, "lora_r": 16, "lora_alpha": 32, "lora_target_modules": "all-linear"}
# Plain shuffling keeps every batch full, but for an epoch's last, which is dropped.
PAIRS = {
    "task": "embedding",
    "max_seq_length": 256,
    "batch_sampler": "batch_sampler",
    "dataloader_drop_last": True,
}
GENERATE = {
    "do_train": False,
    "do_eval": True,
    "do_predict": True,
    "min_new_tokens": 128,
    "max_new_tokens": 128,
}
SENTENCES = {"task": "classification", "max_seq_length": 128, "dataloader_drop_last": True}

MINILM = bert(384, 6) | {"num_attention_heads": 12}
BERT_LARGE = bert(1024, 24)
T5_BASE = t5(12, 64, 3072) | {"d_model": 768, "num_layers": 12}
DEBERTA_V3_LARGE = BERT_LARGE | {
    "model_type": "deberta-v2",
    "vocab_size": 128100,
    "relative_attention": True,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
T5_LARGE = t5(16, 64, 4096)
T5_3B = t5(32, 128, 16384)
T5_11B = t5(128, 128, 65536)
ROUNDS = 3


@dataclass
class Row:
    model: Settings
    batch: int  # The samples in a step, or 0 for the largest micro-batch that fits.
    guess_ms: (
        float  # It only sets the first number of steps, so it is better too low than too high.
    )
    settings: Settings = field(default_factory=dict)
    on_squad: bool = False
    on_sst2: bool = False
    micro_batches: int = 1
    gpu_profile: str = ""


ROWS = {
    "A": Row(BERT_LARGE, 32, 48, FP16),
    "A-fp8": Row(BERT_LARGE, 32, 38, FP8),
    "A-tf32": Row(BERT_LARGE, 32, 105, {"tf32": True}),
    "A-fp32": Row(BERT_LARGE, 32, 500),
    "A-turing": Row(BERT_LARGE, 32, 58, FP16, gpu_profile="T4"),
    "B": Row(BERT_LARGE, 32, 24, FP16, on_squad=True),
    "C": Row(BERT_LARGE, 32, 100, FP16 | OPTIMIZER),
    "C-8bit": Row(BERT_LARGE, 32, 80, FP16 | OPTIMIZER | INT8),
    "C-delayed": Row(BERT_LARGE, 32, 75, FP16 | DELAYED),
    "D": Row(BERT_LARGE, 32, 27, FP16 | SMALL_GPU | AUTO, on_squad=True),
    "E": Row(BERT_LARGE, 0, 900, FP16 | SMALL_GPU | STREAMED | CHECKPOINTS),
    "E-step": Row(BERT_LARGE, 1024, 1900, FP16 | AUTO | {"device_memory_limit": "2GiB"}),
    "F": Row(BERT_LARGE, 32, 120, FP16 | STREAMED | CHECKPOINTS),
    "F-4": Row(BERT_LARGE, 32, 130, FP16 | STREAMED | CHECKPOINTS, micro_batches=4),
    "G": Row(T5_LARGE, 16, 56, BF16),
    "G-turing": Row(T5_LARGE, 16, 70, FP16, gpu_profile="T4"),
    "H": Row(T5_3B, 16, 800, BF16 | STREAMED | RECOMPUTE),
    "H-4": Row(T5_3B, 16, 850, BF16 | STREAMED | RECOMPUTE, micro_batches=4),
    "H-8bit": Row(T5_3B, 16, 600, BF16 | STREAMED | RECOMPUTE | INT8),
    "I": Row(T5_11B, 8, 3000, BF16 | STREAMED | CHECKPOINTS | SMALL_GPU | {"optim": "adafactor"}),
    "I-8bit": Row(T5_11B, 8, 2500, BF16 | STREAMED | CHECKPOINTS | SMALL_GPU | INT8),
    "L": Row(bert(768, 12), 32, 2.9, FP16 | SENTENCES, on_sst2=True),
    "L-mini": Row(MINILM, 32, 0.9, FP16 | SENTENCES, on_sst2=True),
    "N": Row(T5_BASE, 32, 95, BF16 | GENERATE | {"num_beams": 1}),
    "N-beams": Row(T5_BASE, 32, 120, BF16 | GENERATE | {"num_beams": 4}),
    "O": Row(modernbert(1024, 28, 2624), 32, 55, BF16),
    "P": Row(modernbert(768, 22, 1152), 2, 55, BF16 | {"max_seq_length": 8192}),
    "Q": Row(DEBERTA_V3_LARGE, 32, 68, FP16),
    "R": Row(BERT_LARGE, 32, 40, FP16 | LORA),
    "R-dropout": Row(BERT_LARGE, 32, 44, FP16 | LORA | {"lora_dropout": 0.1}),
    "S": Row(T5_3B, 16, 190, BF16 | LORA | SMALL_GPU | AUTO),
    "T": Row(bert(768, 12), 256, 45, BF16 | PAIRS, on_squad=True),
    "U": Row(bert(768, 12), 4096, 1000, BF16 | PAIRS | SMALL_GPU | AUTO, on_squad=True),
    "K": Row(bert(768, 12), 8, 1200, {"device": "cpu"}, on_squad=True),
}


def train(options: argparse.Namespace, *arguments: object, gpu_profile: str = "") -> str:
    command = [*shlex.split(options.under), options.train, *map(str, arguments)]
    environment = os.environ | ({"BALLAST_GPU_PROFILE": gpu_profile} if gpu_profile else {})
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if done.returncode or options.verbose:
        print(done.stderr, file=sys.stderr, flush=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with status {done.returncode}")
    return done.stdout


def write_random_tokens(path: Path, count: int, length: int, with_targets: bool) -> None:
    def ids(length: int) -> list[int]:
        return random.choices(range(1000, 30000), k=length)

    with path.open("w") as file:
        for number in range(count):
            line: Settings = {"id": str(number), "input_ids": ids(512 if with_targets else length)}
            if with_targets:
                line["labels"] = ids(128)
            else:
                line["start"], line["end"] = sorted(random.choices(range(length), k=2))
            print(json.dumps(line), file=file)


def write_config(row: Row, options: argparse.Namespace, folder: Path) -> Path:
    (folder / "model.json").write_text(json.dumps(row.model))
    config: Settings = {
        "config_name": str(folder / "model.json"),
        "device": "cuda",
        "memory": "manual",
        "learning_rate": 3e-5,
        "save_model": False,
        "save_strategy": "no",
        "overwrite_output_dir": True,
        "token_cache_dir": str(folder),
        "output_dir": str(folder / "output"),
        "train_file": str(folder / "tokens.jsonl"),
    }
    if row.model["model_type"] == "t5":
        config |= {"task": "seq2seq", "max_source_length": 512, "max_target_length": 128}
    else:
        config |= {"task": "qa", "max_seq_length": 384}
    if row.on_squad or row.on_sst2:
        data = options.squad if row.on_squad else options.sst2
        config |= {"train_file": data, "tokenizer_name": options.tokenizer}
    path = folder / "config.json"
    path.write_text(json.dumps(config | row.settings))
    return path


def run_steps(
    row: Row, options: argparse.Namespace, config: Path, batch: int, guess_ms: float
) -> list[Settings]:
    """Returns the log lines of ROUNDS equal rounds, which would fill the time at that step time."""
    round_steps = math.ceil(1e3 * options.seconds / guess_ms / ROUNDS)
    warm_up = max(2, round_steps // 4)
    steps = warm_up + ROUNDS * round_steps + 1  # The last step's time lacks its update.
    folder = config.parent
    if not row.on_squad and not row.on_sst2:
        length = row.settings.get("max_seq_length", 384)
        write_random_tokens(
            folder / "tokens.jsonl", steps * batch, length, row.model["model_type"] == "t5"
        )
    flags = ["--max_steps", steps, "--per_device_train_batch_size", batch // row.micro_batches]
    if row.micro_batches > 1:
        flags += ["--gradient_accumulation_steps", row.micro_batches]
    train(options, config, *flags, gpu_profile=row.gpu_profile)

    log = [json.loads(line) for line in (folder / "output/log.jsonl").read_text().splitlines()]
    if any(step["skipped"] or step["loss"] is None for step in log):
        raise RuntimeError("a step was skipped")
    return log[warm_up:-1]


def seconds_of(steps: list[Settings]) -> float:
    return float(sum(step["step_ms"] for step in steps)) / 1e3


def time_steps(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    config = write_config(row, options, folder)
    batch = row.batch or json.loads(train(options, "plan", config, "--json"))["largest_micro_batch"]
    timed = run_steps(row, options, config, batch, row.guess_ms)
    while seconds_of(timed) < options.seconds:
        timed = run_steps(row, options, config, batch, 0.9e3 * seconds_of(timed) / len(timed))
    round_steps = len(timed) // ROUNDS
    rounds = [timed[i : i + round_steps] for i in range(0, len(timed), round_steps)]
    step_ms = statistics.median(statistics.mean(s["step_ms"] for s in r) for r in rounds)
    memory = json.loads((folder / "output/memory.json").read_text())
    return {
        "batch": batch,
        "step_ms": round(step_ms, 1 if step_ms >= 10 else 2),
        "timed_seconds": round(seconds_of(timed), 1),
        "samples_s": round(1e3 * batch / step_ms, 1),
        "tokens_a_sample": round(statistics.mean(s["tokens"] / s["samples"] for s in timed), 1),
        "device_gib": round(memory["device"]["planned"] / 2**30, 3),
        "host_gib": round(memory["host"]["planned"] / 2**30, 2),
    }


def time_generation(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
    """Evaluation on one batch warms the run up, and the prediction that follows is timed."""
    config = write_config(row, options, folder)
    batches = math.ceil(1e3 * options.seconds / row.guess_ms)
    flags: list[object] = ["--per_device_eval_batch_size", row.batch]
    for key, count in (("validation_file", 1), ("test_file", batches)):
        path = folder / f"{key}.jsonl"
        sources = (random.choices(range(1000, 30000), k=512) for _ in range(count * row.batch))
        labels = {"labels": [1]} if key == "validation_file" else {}
        path.write_text("".join(json.dumps({"input_ids": ids} | labels) + "\n" for ids in sources))
        flags += [f"--{key}", path]
    train(options, config, *flags)
    seconds = json.loads((folder / "output/predict_results.json").read_text())["predict_runtime"]
    memory = json.loads((folder / "output/memory.json").read_text())
    return {
        "batch": row.batch,
        "batch_ms": round(1e3 * seconds / batches, 1),
        "timed_seconds": round(seconds, 1),
        "device_gib": round(memory["device"]["planned"] / 2**30, 3),
    }


def time_tokenizing(options: argparse.Namespace, folder: Path) -> Settings:
    files = ["--train_file", options.squad, "--tokenizer_name", options.tokenizer]
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        train(options, "tokenize", *files, "--token_cache_dir", folder, "--overwrite_cache")
        seconds.append(time.perf_counter() - start)
    return {"seconds": round(statistics.median(seconds), 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=sorted([*ROWS, "J"]))
    parser.add_argument("--train", default="./train", help="the program")
    parser.add_argument("--squad", default="datasets/squad/train-v1.1.json")
    parser.add_argument("--sst2", default="datasets/sst2/train.tsv", help="GLUE's training file")
    parser.add_argument("--tokenizer", default="models/bert-base-uncased")
    parser.add_argument("--seconds", type=float, default=10, help="the least time to measure")
    parser.add_argument("--under", default="", help="a profiler's command, to put before each run")
    parser.add_argument("--verbose", action="store_true", help="show what each run prints")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")

    random.seed(0)
    failed = False
    for name in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            try:
                if name == "J":
                    result = time_tokenizing(options, Path(folder))
                elif "num_beams" in ROWS[name].settings:
                    result = time_generation(ROWS[name], options, Path(folder))
                else:
                    result = time_steps(ROWS[name], options, Path(folder))
            except RuntimeError as error:
                result, failed = {"failed": str(error)}, True
        print(json.dumps({"row": name} | result), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
