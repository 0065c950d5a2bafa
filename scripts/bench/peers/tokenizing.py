"""Reading SQuAD and cutting it into windows, with Hugging Face's `tokenizers`."""

import gzip
import json
import statistics
import sys
import time
from pathlib import Path

import tokenizers

from bench.rows import Settings
from bench.timing import ROUNDS


def tokenize(config: Settings) -> None:
    path = config["train_file"]
    with gzip.open(path, "rt") if path.endswith(".gz") else open(path) as file:
        articles = json.load(file)["data"]
    pairs = [
        (question["question"], paragraph["context"])
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    tokenizer = tokenizers.BertWordPieceTokenizer(str(Path(config["tokenizer_name"], "vocab.txt")))
    tokenizer.enable_truncation(config["max_seq_length"], stride=128, strategy="only_second")
    tokenizer.encode_batch(pairs)


def time_job(config: Settings) -> Settings:
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        tokenize(config)
        seconds.append(time.perf_counter() - start)
    return {"seconds": round(statistics.median(seconds), 2)}


if __name__ == "__main__":
    print(json.dumps(time_job(json.loads(Path(sys.argv[1]).read_text())["config"])))
