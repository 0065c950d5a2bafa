"""What the PyTorch peers share: their job, its batches, and the way that they are timed."""

import itertools
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.rows import Settings
from bench.timing import ROUNDS

MOST_BATCHES = 64  # They wait on the device and are used in turn, so loading costs a peer nothing.
WARM_UP_STEPS = 3


@dataclass
class Job:
    engine: str
    model: Settings
    config: Settings  # In Ballast's keys, which are mostly those of Hugging Face and DeepSpeed.
    examples: str  # A file of token ids.
    batch: int
    micro_batches: int
    seconds: float

    @property
    def device(self) -> str:
        return str(self.config["device"])

    @property
    def dtype(self) -> torch.dtype:
        if self.config.get("fp16"):
            return torch.float16
        return torch.bfloat16 if self.config.get("bf16") else torch.float32

    def model_config(self) -> transformers.PretrainedConfig:
        return transformers.AutoConfig.for_model(**self.model)

    def draw_batches(self) -> list[list[Settings]]:
        lines = Path(self.examples).read_text().splitlines()
        count = self.batch * min(MOST_BATCHES, max(len(lines) // self.batch, 1))
        examples = [json.loads(line) for line in random.Random(0).sample(lines, count)]
        return [examples[i : i + self.batch] for i in range(0, count, self.batch)]

    def padded(self, sequences: list[list[int]], padding: int = 0) -> torch.Tensor:
        """To the longest, and on a GPU to a multiple of 8, which tensor cores want."""
        width = max(map(len, sequences))
        width += -width % 8 if self.device == "cuda" else 0
        rows = [ids + [padding] * (width - len(ids)) for ids in sequences]
        return torch.tensor(rows, device=self.device)

    def inputs(self, sequences: list[list[int]], masked: bool = True) -> Settings:
        inputs = {"input_ids": self.padded(sequences)}
        if masked:
            inputs["attention_mask"] = self.padded([[1] * len(ids) for ids in sequences])
        return inputs


def wait(job: Job) -> None:
    if job.device == "cuda":
        torch.cuda.synchronize()


def warm_up_batches(job: Job, batches: list[Any]) -> list[Any]:
    """On a GPU, PyTorch builds attention's kernels for each new shape, so each is seen once."""

    def shape_of(batch: Settings | list[Any]) -> tuple[object, ...]:
        if isinstance(batch, list):  # of micro-batches, or of the texts of pairs
            return tuple(map(shape_of, batch))
        return tuple(tensor.shape for tensor in batch.values())

    shapes = {shape_of(batch): batch for batch in batches} if job.device == "cuda" else {}
    return [*shapes.values(), *[batches[0]] * (WARM_UP_STEPS - len(shapes))]


def measure(
    job: Job, step: Callable[[Any], object], batches: list[Any], key: str = "step_ms"
) -> Settings:
    """The median of the rounds' mean times, as for Ballast. Warm-up includes any compiling."""
    for batch in warm_up_batches(job, batches):
        step(batch)
    wait(job)
    upcoming = itertools.cycle(batches)
    means, total = [], 0.0
    for _ in range(ROUNDS):
        start, steps = time.perf_counter(), 0
        while steps == 0 or time.perf_counter() - start < job.seconds / ROUNDS:
            step(next(upcoming))
            steps += 1
        wait(job)
        seconds = time.perf_counter() - start
        means.append(seconds / steps)
        total += seconds
    median = statistics.median(means)
    result = {
        "batch": job.batch,
        key: round(1e3 * median, 2),
        "timed_seconds": round(total, 1),
        "samples_s": round(job.batch / median, 1),
    }
    if job.device == "cuda":
        result["device_gib"] = round(torch.cuda.max_memory_reserved() / 2**30, 2)
    return result


def run_as_program(time_job: Callable[[Job], Settings]) -> None:
    job = Job(**json.loads(Path(sys.argv[1]).read_text()))
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if job.config.get("tf32") else "highest")
    print(json.dumps(time_job(job)))
