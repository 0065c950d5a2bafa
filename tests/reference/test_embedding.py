"""The embedding task against sentence-transformers: training, scores, and folders both ways."""

import copy
import json
import random

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, losses, modules
from tiny_models import DEBERTA_V3

WORDS = [a + b for a in "bcdfghjklm" for b in ["a", "e", "i", "o", "u", "ay", "oo", "ee", "ie"]]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", "query", "text", *WORDS]
SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
FAMILIES = {
    "bert": SIZES | {"hidden_size": 32},
    "roberta": SIZES | {"hidden_size": 32, "pad_token_id": 0, "max_position_embeddings": 40},
    "electra": SIZES | {"hidden_size": 32, "embedding_size": 16},
    "deberta-v2": DEBERTA_V3 | SIZES | {"hidden_size": 32, "max_relative_positions": 8},
    "distilbert": {"dim": 32, "hidden_dim": 48, "n_heads": 2, "n_layers": 2},
    "mpnet": SIZES | {"hidden_size": 32},
    "modernbert": SIZES | {"hidden_size": 32, "pad_token_id": 0, "local_attention": 4},
}
PROMPTS = {"query": "query : ", "document": "text : text "}
BATCH, STEPS, TOLERANCE = 7, 10, 1e-4


def make_model(folder, family="bert", pooling="mean", dense=False, include_prompt=True):
    """Saves a tiny model as today's sentence-transformers does, and returns it without dropout."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(TOKENS), **FAMILIES[family] | {"initializer_range": 0.2}
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder / "encoder")
    vocabulary = {token: i for i, token in enumerate(TOKENS)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=16)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder / "encoder")
    stack = [
        modules.Transformer(str(folder / "encoder")),
        modules.Pooling(32, pooling, include_prompt=include_prompt),
    ]
    if dense:
        plain = modules.Dense(28, 20, bias=False, activation_function=torch.nn.Identity())
        stack += [modules.Dense(32, 28), plain, modules.Normalize()]
    model = SentenceTransformer(modules=stack, device="cpu")
    model.save(str(folder / "model"), create_model_card=False)
    return model.eval()


def make_rows(kind, count, seed=0):
    """Some texts are longer than the model reads. Each shares words with its row's anchor."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        words = draw.sample(WORDS, draw.randint(3, 18))

        def like(share, words=words):
            return " ".join(w if draw.random() < share else draw.choice(WORDS) for w in words[1:])

        if kind == "scored":
            share = draw.randint(0, 4) / 4
            rows.append({"sentence1": " ".join(words), "sentence2": like(share), "score": share})
        else:
            rows.append({"anchor": " ".join(words), "positive": like(0.7)})
        if kind == "triplets":
            rows[-1] |= {"negative_1": like(0.3), "negative_2": like(0.1)}
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def loss_of(model, loss, rows, prompts=None):
    names = [name for name in rows[0] if name != "score"]
    features = [
        model.preprocess(
            [row[name] for row in rows],
            prompt=prompts and prompts["document" if i else "query"],
        )
        for i, name in enumerate(names)
    ]
    scores = [row.get("score", 0) for row in rows]
    return loss(features, torch.tensor(scores, dtype=next(model.parameters()).dtype))


def make_loss(model, name, dims=None):
    loss = {
        "multiple_negatives_ranking": losses.MultipleNegativesRankingLoss,
        "cosent": losses.CoSENTLoss,
        "cosine_similarity": losses.CosineSimilarityLoss,
    }[name](model)
    return losses.MatryoshkaLoss(model, loss, dims) if dims else loss


def weights(model):
    return {n: p.detach().double() for n, p in model.named_parameters() if "pooler" not in n}


def distance(ours, theirs):
    return float(torch.linalg.norm(ours - theirs) / torch.linalg.norm(theirs))


CASES = {
    "pairs": ("pairs", "multiple_negatives_ranking", {}, {}),
    "triplets-cls": ("triplets", "multiple_negatives_ranking", {"pooling": "cls"}, {}),
    "deberta": ("pairs", "multiple_negatives_ranking", {"family": "deberta-v2"}, {}),
    "cosent": ("scored", "cosent", {"family": "distilbert"}, {}),
    "cosine": ("scored", "cosine_similarity", {"family": "electra"}, {}),
    "mpnet": ("pairs", "multiple_negatives_ranking", {"family": "mpnet"}, {}),
    "modernbert": ("triplets", "multiple_negatives_ranking", {"family": "modernbert"}, {}),
    "matryoshka-dense-prompts": (
        "triplets",
        "multiple_negatives_ranking",
        {"family": "roberta", "dense": True, "include_prompt": False},
        {"matryoshka_dims": [20, 12, 5], "prompts": PROMPTS},
    ),
}
SPLITS = {"whole": (1, BATCH + 1, 1), "micro-batches": (1, 2, 4), "ranks": (2, 2, 2)}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("case", CASES)
def test_training_matches(case, split, tmp_path, train, measured):
    """An epoch is one short batch and ten follow each other, so some micro-batches are not full."""
    kind, loss_name, shape, options = CASES[case]
    ranks, micro_batch, accumulation = SPLITS[split]
    start = make_model(tmp_path, **shape)
    rows = make_rows(kind, BATCH)
    config = options | {
        "task": "embedding",
        "loss": loss_name,
        "model_name_or_path": tmp_path / "model",
        "train_file": write_rows(tmp_path / "rows.jsonl", rows),
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": accumulation,
        "dropout": 0,
        "max_grad_norm": 0,
        "lr_scheduler_type": "constant",
        "logging_steps": 1,
        "overwrite_output_dir": True,
    }

    def reference(optimizer, steps):
        model = copy.deepcopy(start).double()
        loss = make_loss(model, loss_name, options.get("matryoshka_dims"))
        optimizer, values = optimizer(model.parameters()), []
        for _ in range(steps):
            optimizer.zero_grad()
            value = loss_of(model, loss, rows, options.get("prompts"))
            value.backward()
            optimizer.step()
            values.append(value.item())
        return weights(model), values

    def trained(**more):
        output = train(ranks, **config, **more)
        log = [json.loads(line) for line in (output / "log.jsonl").read_text().splitlines()]
        model = SentenceTransformer(str(output), device="cpu")
        return weights(model), [line["loss"] for line in log if "loss" in line]

    # With a huge epsilon, Adam's first step is the gradient times rate / epsilon. A large step
    # leaves it in the weights, well above their rounding.
    before = weights(start)
    theirs, _ = reference(lambda p: torch.optim.Adam(p, lr=1e9, eps=1e6), 1)
    ours, _ = trained(learning_rate=1e9, adam_epsilon=1e6, max_steps=1)
    norm = sum(float(((theirs[n] - before[n]) ** 2).sum()) for n in before) ** 0.5
    for name, first in before.items():
        if torch.linalg.norm(theirs[name] - first) < 1e-9 * norm:  # such as the keys' bias
            assert torch.linalg.norm(ours[name] - first) < 1e-6 * norm, name
        else:
            error = distance(ours[name] - first, theirs[name] - first)
            assert measured("gradient", error) <= TOLERANCE, name

    # A large epsilon keeps Adam from magnifying the rounding in gradients that are truly zero.
    adam = {"lr": 1e-4, "eps": 1e-4, "weight_decay": 0}
    theirs, their_losses = reference(lambda p: torch.optim.AdamW(p, **adam), STEPS)
    ours, our_losses = trained(learning_rate=1e-4, adam_epsilon=1e-4, max_steps=STEPS)
    for our_loss, their_loss in zip(our_losses, their_losses, strict=True):
        assert measured("loss", abs(our_loss / their_loss - 1)) <= TOLERANCE
    for name in before:
        if torch.linalg.norm(theirs[name]) > 1e-9:
            assert measured("weights", distance(ours[name], theirs[name])) <= TOLERANCE, name


def evaluate(train, tmp_path, rows, **options):
    output = train(
        task="embedding",
        model_name_or_path=tmp_path / "model",
        validation_file=write_rows(tmp_path / "dev.jsonl", rows),
        **options,
    )
    return json.loads((output / "eval_results.json").read_text())


def test_similarity_scores_match(tmp_path, train, measured):
    model, rows = make_model(tmp_path, dense=True), make_rows("scored", 60)
    ours = evaluate(train, tmp_path, rows)
    theirs = evaluation.EmbeddingSimilarityEvaluator(*zip(*map(dict.values, rows), strict=True))(
        model
    )
    theirs["loss"] = loss_of(model, make_loss(model, "cosent"), rows).item()
    for name in ["pearson_cosine", "spearman_cosine", "loss"]:
        assert measured("metric", abs(ours["eval_" + name] - theirs[name])) < 1e-5, name


def test_retrieval_and_triplet_scores_match(tmp_path, train, measured):
    """Some queries have two documents, and some documents two queries."""
    model, rows = make_model(tmp_path), make_rows("triplets", 60)
    for i in range(0, 20, 4):
        rows[i + 1]["anchor"], rows[i + 2]["positive"] = rows[i]["anchor"], rows[i]["positive"]
    for i, row in enumerate(rows):  # No two documents may tie by being cut to the same tokens.
        row["negative_1"] = f"text {WORDS[i]} " + row["negative_1"]
        row["negative_2"] = f"query {WORDS[i]} " + row["negative_2"]
    ours = evaluate(train, tmp_path, rows, per_device_eval_batch_size=7)

    relevant = {row["anchor"]: set() for row in rows}
    for row in rows:
        relevant[row["anchor"]].add(row["positive"])
    corpus = {text: text for row in rows for text in list(row.values())[1:]}
    theirs = evaluation.InformationRetrievalEvaluator({q: q for q in relevant}, corpus, relevant)(
        model
    )
    for name in ["ndcg@10", "mrr@10", "recall@1", "recall@10"]:
        assert 0 < theirs["cosine_" + name] < 1
        assert measured("metric", abs(ours["eval_" + name] - theirs["cosine_" + name])) < 1e-9
    triplets = [(r["anchor"], r["positive"], r[f"negative_{i}"]) for r in rows for i in (1, 2)]
    theirs = evaluation.TripletEvaluator(*zip(*triplets, strict=True))(model)
    assert ours["eval_cosine_accuracy"] == pytest.approx(theirs["cosine_accuracy"], abs=1e-7)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_the_saved_model_embeds_as_the_run_did(pooling, tmp_path, train, measured):
    make_model(tmp_path, pooling=pooling, dense=True, include_prompt=False)
    rows = make_rows("pairs", 16)
    output = train(
        model_name_or_path=tmp_path / "model",
        train_file=write_rows(tmp_path / "rows.jsonl", rows),
        test_file=tmp_path / "rows.jsonl",
        prompts=PROMPTS,
        max_seq_length=12,
        learning_rate=1e-2,
    )
    lines = [json.loads(line) for line in (output / "predictions.jsonl").read_text().splitlines()]
    model = SentenceTransformer(str(output), device="cpu")
    queries = model.encode_query([row["anchor"] for row in rows])
    documents = model.encode_document([row["positive"] for row in rows])
    error = np.abs(np.array([line["embedding"] for line in lines]) - queries).max()
    assert measured("embedding", error) < 1e-5
    assert [line["score"] for line in lines] == pytest.approx(
        (queries * documents).sum(1), abs=1e-5
    )


def test_another_task_keeps_the_modules(tmp_path, train):
    model = make_model(tmp_path, pooling="max", dense=True)
    rows = [{"text": row["anchor"]} for row in make_rows("pairs", 16)]
    output = train(
        task="mlm",
        model_name_or_path=tmp_path / "model",
        train_file=write_rows(tmp_path / "rows.jsonl", rows),
        max_seq_length=16,
        learning_rate=0,
        do_eval=False,
    )
    texts = [row["text"] for row in rows]
    kept = SentenceTransformer(str(output), device="cpu")
    assert np.array_equal(kept.encode(texts), model.encode(texts))
