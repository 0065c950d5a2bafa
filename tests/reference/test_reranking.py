"""Reranking against sentence-transformers' CrossEncoder, its loss and its evaluator."""

import json
import random

import pytest
import torch
import transformers as hf
from labelled_runs import BATCH, STEPS, WORDS, check_training, read_rows, save_encoder, write_rows
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from test_models import TOLERANCE, error


def save_cross_encoder(folder, family, **settings):
    save_encoder(folder, family, hf.AutoModelForSequenceClassification, num_labels=1, **settings)
    return CrossEncoder(str(folder), device="cpu", model_kwargs={"attn_implementation": "eager"})


def make_queries(count, positives, negatives, words=5):
    draw = random.Random(1)

    def texts(choices):
        return [" ".join(draw.choices(WORDS, k=words)) for _ in range(draw.choice(choices))]

    return [
        {"query": texts([1])[0], "positive": texts(positives), "negative": texts(negatives)}
        for _ in range(count)
    ]


def as_pairs(queries):
    return [
        {"query": row["query"], "passage": passage, "label": label}
        for row in queries
        for label, kind in [(1, "positive"), (0, "negative")]
        for passage in row[kind]
    ]


@pytest.mark.parametrize(
    ("family", "split", "form"),
    [
        ("bert", "ranks", "lists"),
        ("distilbert", "whole", "soft labels"),
        ("roberta", "micro-batches", "pairs"),
        ("xlm-roberta", "whole", "lists"),
        ("electra", "micro-batches", "pairs"),
        ("camembert", "whole", "pairs"),
        ("mpnet", "whole", "lists"),
        ("modernbert", "micro-batches", "pairs"),
        ("deberta-v3", "micro-batches", "pairs"),
    ],
)
def test_reranker_trains_as_pytorch_does(family, split, form, train, measured, tmp_path):
    encoder = save_cross_encoder(tmp_path / "model", family).eval()
    queries = make_queries(STEPS * BATCH // 5, [2], [3], words=15 if family == "mpnet" else 5)
    pairs = as_pairs(queries)
    if form == "soft labels":
        pairs = [pair | {"label": i % 5 / 4} for i, pair in enumerate(pairs)]
    loss = BinaryCrossEntropyLoss(encoder)

    def loss_of(model, batch):
        texts = [[pair[column] for pair in batch] for column in ["query", "passage"]]
        labels = torch.tensor([pair["label"] for pair in batch], dtype=model.dtype)
        if model is encoder.model:
            return loss(texts, labels)
        inputs = encoder.tokenizer(*texts, padding=True, return_tensors="pt")  # the copy in fp64
        return torch.nn.BCEWithLogitsLoss()(model(**inputs).logits.view(-1), labels)

    output = check_training(
        *(train, measured, encoder.model, pairs, loss_of, split),
        model_name_or_path=tmp_path / "model",
        train_file=write_rows(tmp_path / "train.jsonl", queries if form == "lists" else pairs),
        max_seq_length=178,
        **({} if form == "lists" else {"task": "reranking"}),
    )
    texts = [(pair["query"], pair["passage"]) for pair in pairs]
    scores = CrossEncoder(str(output), device="cpu").predict(texts)
    assert measured("score", error(scores, torch.tensor(encoder.predict(texts)))) < TOLERANCE


@pytest.mark.parametrize("form", ["lists", "shuffled pairs"])
def test_scores_and_metrics_equal_the_evaluators(form, train, measured, tmp_path):
    raw = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    encoder = save_cross_encoder(tmp_path / "model", "bert", **(raw if form == "lists" else {}))
    queries = make_queries(30, [0, 1, 1, 3], [1, 4, 14])
    pairs = as_pairs(queries)
    if form != "lists":
        random.Random(2).shuffle(pairs)
    path = write_rows(tmp_path / "dev.jsonl", queries if form == "lists" else pairs)
    output = train(task="reranking", model_name_or_path=tmp_path / "model", validation_file=path)

    scores = [row["score"] for row in read_rows(output / "eval_predictions.jsonl")]
    scores = [score for row in scores for score in row] if form == "lists" else scores
    want = torch.tensor(encoder.predict([(pair["query"], pair["passage"]) for pair in pairs]))
    assert measured("score", error(scores, want)) < TOLERANCE

    results = json.loads((output / "eval_results.json").read_text())
    metrics = CrossEncoderRerankingEvaluator(queries)(encoder)
    for name in ["mrr@10", "ndcg@10", "map"]:
        assert measured("metric", abs(results[f"eval_{name}"] - metrics[name])) < 1e-12, name
