"""Writes the config and the random data of a row."""

import argparse
import functools
import json
import random
from pathlib import Path

from bench.rows import Row, Settings

POOL = 262_139  # A prime, so that sequences start at a new place each time round the pool.
ID_WIDTH = 6  # Five characters and a comma.


def config_of(row: Row, options: argparse.Namespace, folder: Path) -> Settings:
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
    if not row.has_random_tokens:
        data = options.squad if row.on_squad else options.sst2
        config |= {"train_file": data, "tokenizer_name": options.tokenizer}
    return config | row.settings


def write_config(row: Row, options: argparse.Namespace, folder: Path) -> Path:
    (folder / "model.json").write_text(json.dumps(row.model))
    path = folder / "config.json"
    path.write_text(json.dumps(config_of(row, options, folder)))
    return path


@functools.cache
def pool_text() -> str:
    """The pool is written twice, so that a slice of it need not wrap around."""
    return 2 * "".join(map("{:5},".format, random.Random(0).choices(range(1000, 30000), k=POOL)))


class RandomIds:
    """Hands out JSON lists of token ids. They are cut from a pool of text, because drawing and
    printing millions of ids would take longer than the run needs to start."""

    def __init__(self) -> None:
        self.position = 0

    def take(self, count: int) -> str:
        start, self.position = self.position, (self.position + count) % POOL
        return f"[{pool_text()[start * ID_WIDTH : (start + count) * ID_WIDTH - 1]}]"


def write_random_tokens(path: Path, count: int, config: Settings) -> None:
    """Writes examples that are as long as the config allows."""
    ids, draw = RandomIds(), random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            if config["task"] == "seq2seq":
                source = ids.take(config["max_source_length"])
                answer = f'"labels": {ids.take(config["max_target_length"])}'
            else:
                source = ids.take(config["max_seq_length"])
                start, end = sorted(draw.choices(range(config["max_seq_length"]), k=2))
                answer = f'"start": {start}, "end": {end}'
            file.write(f'{{"id": "{number}", "input_ids": {source}, {answer}}}\n')


def write_random_sources(path: Path, count: int, config: Settings, labelled: bool = False) -> None:
    """Writes sources to generate from. Evaluation needs labels, and these cost it nothing."""
    ids, labels = RandomIds(), ', "labels": [1]' if labelled else ""
    with path.open("w") as file:
        for _ in range(count):
            file.write(f'{{"input_ids": {ids.take(config["max_source_length"])}{labels}}}\n')
