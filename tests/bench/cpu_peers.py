"""Rows J and K of docs/performance.md for Hugging Face: cpu_peers.py ROW SQUAD_JSON TOKENIZER."""

import gzip
import json
import random
import statistics
import sys
import time
from pathlib import Path

from tokenizers import BertWordPieceTokenizer


def read_windows(squad, tokenizer_folder):
    with (gzip.open if squad.endswith(".gz") else open)(squad, "rt") as file:
        articles = json.load(file)["data"]
    pairs = [
        (question["question"], paragraph["context"])
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    tokenizer = BertWordPieceTokenizer(str(Path(tokenizer_folder) / "vocab.txt"))
    tokenizer.enable_truncation(384, stride=128, strategy="only_second")
    return tokenizer.encode_batch(pairs)


def median_seconds(work):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def time_steps(windows):
    import torch
    import transformers

    model = transformers.BertForQuestionAnswering(transformers.BertConfig()).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5, fused=True)
    lengths = []

    def step():
        rows = [torch.tensor(window.ids) for window in random.sample(windows, 8)]
        lengths.extend(map(len, rows))
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        spans = torch.randint(16, (2, len(rows)))
        model(ids, ids != 0, start_positions=spans[0], end_positions=spans[1]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    step()
    step()
    seconds = median_seconds(lambda: [step() for _ in range(3)]) / 3
    return {"step_ms": round(1e3 * seconds), "tokens_a_sample": round(statistics.mean(lengths), 1)}


row, *files = sys.argv[1:]
random.seed(0)
if row == "J":
    result = {"seconds": round(median_seconds(lambda: read_windows(*files)), 2)}
else:
    result = time_steps(read_windows(*files))
print(json.dumps({"row": row} | result))
