"""Token classification against run_ner.py's way of labelling tokens, seqeval and the pipeline."""

import json
import random

import pytest
import torch
import transformers as hf
from conftest import run
from labelled_runs import BATCH, STEPS, WORDS, check_training, read_rows, save_encoder, write_rows
from seqeval import metrics as seqeval
from test_models import TOLERANCE

TAGS = ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]


def save_tagger(folder, family, tags=TAGS):
    head = hf.AutoModelForTokenClassification
    model, _ = save_encoder(folder, family, head, id2label=dict(enumerate(tags)))
    return model, hf.AutoTokenizer.from_pretrained(folder, add_prefix_space=True)


def make_rows(count, tags=TAGS, longest=9):
    draw = random.Random(1)
    lengths = [draw.randint(1, longest) for _ in range(count)]
    return [
        {"tokens": draw.choices(WORDS, k=length), "ner_tags": draw.choices(tags, k=length)}
        for length in lengths
    ]


def tokenize(tokenizer, rows):
    words = [row["tokens"] for row in rows]
    if type(tokenizer) is hf.TokenizersBackend:  # ModernBERT's class ignores add_prefix_space
        words = [[f" {word}" for word in row] for row in words]
    return tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")


def align(word_ids, tags, label_all_tokens):
    labels = []
    for before, word in zip([None, *word_ids], word_ids, strict=False):
        if word is None or (word == before and not label_all_tokens):
            labels.append(-100)
        else:
            labels.append(TAGS.index(tags[word].replace("B-", "I-" if word == before else "B-")))
    return labels


@pytest.mark.parametrize(
    ("family", "split", "label_all_tokens"),
    [
        ("bert", "whole", False),
        ("distilbert", "micro-batches", True),
        ("roberta", "ranks", False),
        ("xlm-roberta", "micro-batches", False),
        ("electra", "whole", True),
        ("camembert", "whole", False),
        ("mpnet", "micro-batches", False),
        ("modernbert", "whole", False),
        ("deberta-v3", "ranks", False),
    ],
)
def test_tagging_trains_as_pytorch_does(family, split, label_all_tokens, train, measured, tmp_path):
    model, tokenizer = save_tagger(tmp_path / "model", family)
    rows = make_rows(STEPS * BATCH, longest=40 if family == "mpnet" else 9)

    def loss_of(model, batch):
        inputs = tokenize(tokenizer, batch)
        labels = [
            align(inputs.word_ids(i), row["ner_tags"], label_all_tokens)
            for i, row in enumerate(batch)
        ]
        return model(**inputs, labels=torch.tensor(labels)).loss

    output = check_training(
        *(train, measured, model, rows, loss_of, split),
        model_name_or_path=tmp_path / "model",
        train_file=write_rows(tmp_path / "train.jsonl", rows),
        label_all_tokens=label_all_tokens,
        max_seq_length=178,
    )
    assert list(hf.AutoConfig.from_pretrained(output).id2label.values()) == TAGS


@pytest.mark.filterwarnings("ignore:.*seems not to be NE tag")
@pytest.mark.parametrize(
    "tags",
    [TAGS, ["B-a-b", "E-a-b", "I-a-b", "S-a-b", "S-c", "O"], ["NOUN", "VERB", "X", ".", "OTHER"]],
    ids=["iob2", "iobes", "parts-of-speech"],
)
def test_tags_and_scores_equal_seqevals(tags, train, measured, tmp_path):
    model, tokenizer = save_tagger(tmp_path / "model", "bert", tags)
    rows = make_rows(150, tags)
    inputs = tokenize(tokenizer, rows)
    best = model(**inputs).logits.argmax(-1)
    predicted = [
        [tags[best[i, inputs.word_to_tokens(i, word).start]] for word in range(len(row["tokens"]))]
        for i, row in enumerate(rows)
    ]
    draw = random.Random(2)
    actual = [
        [tag if draw.random() < 0.6 else draw.choice(tags) for tag in row] for row in predicted
    ]

    path = tmp_path / "dev.conll"
    lines = [zip(row["tokens"], own, strict=True) for row, own in zip(rows, actual, strict=True)]
    path.write_text("\n".join("".join(f"{word} {tag}\n" for word, tag in row) for row in lines))
    output = train(model_name_or_path=tmp_path / "model", validation_file=path)
    assert [row["prediction"] for row in read_rows(output / "eval_predictions.jsonl")] == predicted

    results = json.loads((output / "eval_results.json").read_text())
    for name in ["precision", "recall", "f1", "accuracy"]:
        want = getattr(seqeval, f"{name}_score")(actual, predicted)
        assert want > 0
        assert measured("metric", abs(results[f"eval_{name}"] - want)) < 1e-12, name
    if "O" in tags:
        report = json.loads((output / "eval_classification_report.json").read_text())
        want = seqeval.classification_report(actual, predicted, output_dict=True, zero_division=0)
        assert report == {name: pytest.approx(row, abs=1e-12) for name, row in want.items()}


def test_entities_in_plain_text_equal_the_pipelines(train, measured, tmp_path):
    model, tokenizer = save_tagger(tmp_path / "model", "bert")
    texts = [" ".join(row["tokens"]) for row in make_rows(40)]
    path = tmp_path / "test.txt"
    path.write_text("\n".join(texts))
    output = train(model_name_or_path=tmp_path / "model", test_file=path)

    pipeline = hf.pipeline("ner", model=model, tokenizer=tokenizer, aggregation_strategy="first")
    for text, row in zip(texts, read_rows(output / "predictions.jsonl"), strict=True):
        for ours, want in zip(row["entities"], pipeline(text), strict=True):
            assert measured("score", abs(ours.pop("score") - want["score"])) < TOLERANCE
            start, end = want["start"], want["end"]
            label = want["entity_group"]
            assert ours == {"label": label, "start": start, "end": end, "text": text[start:end]}


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "modernbert"])
def test_spans_give_the_labels_that_words_give(family, tmp_path):
    save_tagger(tmp_path / "model", family)
    words = ["the", "Anna", "Okafor", "visited", "Zürich", "Berlin", "Monday"]
    tags = ["O", "B-PER", "I-PER", "O", "B-LOC", "B-LOC", "O"]
    spans = [[4, 15, "PER"], [24, 30, "LOC"], [31, 37, "LOC"]]
    # A text has no space before its first word unless it is written there.
    text = {"text": " " + " ".join(words), "label": [[a + 1, b + 1, kind] for a, b, kind in spans]}
    printed = [
        run(
            *("train", "tokenize", "--json", "--model_name_or_path", tmp_path / "model"),
            *("--train_file", write_rows(tmp_path / f"{i}.jsonl", [row])),
            *("--token_cache_dir", tmp_path / "tokens"),
        )
        for i, row in enumerate([{"tokens": words, "tags": tags}, text])
    ]
    assert printed[0] == printed[1]
    labels = [label for label in json.loads(printed[0])["labels"] if label >= 0]
    assert [TAGS[label] for label in labels] == tags
