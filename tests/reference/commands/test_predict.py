"""`predict` against transformers' pipelines and sentence-transformers, on folders that they saved.

transformers has no pipeline for question answering or for text to text, so those are compared with
its models' own outputs. The texts are model-written. BALLAST_REAL_MODELS=1 adds published models.
"""

import json
import os
from functools import partial

import pytest
import torch
import transformers as hf
from conftest import DEVICE, run
from huggingface_hub import ModelCard
from labelled_runs import save_encoder, write_rows
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_models import FAMILIES

TEXTS = [
    "Anna Okafor went from Zürich to Berlin.",
    "The river bank in Paris said Monday was unbelievable!",
    "Microsoft visited 東京, the naïve company's U.S. bank",
]
QUESTION = "Where did Anna go?"
TOLERANCE = 1e-4
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def predict(folder, *arguments):
    printed = run("train", "predict", folder, "--device", DEVICE, *arguments)
    return [json.loads(line) for line in printed.splitlines()]


def flags(name, texts):
    return [word for text in texts for word in (f"--{name}", text)]


def labelled(names):
    return {"id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}


def check_classes(folder, measured, pair=None):
    pipeline = hf.pipeline("text-classification", folder, top_k=None, device="cpu")
    lines = predict(folder, *flags("text", TEXTS), *(["--text_pair", pair] if pair else []))
    for text, line in zip(TEXTS, lines, strict=True):
        theirs = pipeline([{"text": text, "text_pair": pair} if pair else text])[0]
        if pipeline.model.config.problem_type == "regression":
            ours = {theirs[0]["label"]: line["prediction"]}
        elif pipeline.model.config.problem_type == "multi_label_classification":
            ours = line["probabilities"]
            assert set(line["prediction"]) == {c["label"] for c in theirs if c["score"] > 0.5}
        else:
            ours = line["probabilities"]
            assert line["prediction"] == theirs[0]["label"]
        assert len(ours) == len(theirs)
        assert (
            measured("score", max(abs(ours[c["label"]] - c["score"]) for c in theirs)) < TOLERANCE
        )


def check_entities(folder, measured):
    pipeline = hf.pipeline("ner", folder, aggregation_strategy="first", device="cpu")
    lines = predict(folder, *flags("text", TEXTS))
    assert any(line["entities"] for line in lines)
    for text, line in zip(TEXTS, lines, strict=True):
        for ours, theirs in zip(line["entities"], pipeline(text), strict=True):
            assert ours["label"] == theirs["entity_group"]
            assert (ours["start"], ours["end"]) == (theirs["start"], theirs["end"])
            assert ours["text"] == text[ours["start"] : ours["end"]]
            assert measured("score", abs(ours["score"] - theirs["score"])) < TOLERANCE


def best_answer(model, tokenizer, context, length, stride):
    """Tries every span of every window. Its score is P(start) P(end) within that window."""
    cuts = {"max_length": length, "stride": stride, "truncation": "only_second"}
    wanted = {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    windows = tokenizer(QUESTION, context, **cuts, **wanted)
    answers = []
    for w, offsets in enumerate(windows["offset_mapping"]):
        inputs = {name: torch.tensor([windows[name][w]]) for name in tokenizer.model_input_names}
        output = model(**inputs)
        starts, ends = output.start_logits[0].double(), output.end_logits[0].double()
        inside = [i for i, part in enumerate(windows.sequence_ids(w)) if part == 1]
        total = starts[[0, *inside]].logsumexp(0) + ends[[0, *inside]].logsumexp(0)
        starts, ends = starts.tolist(), ends.tolist()
        answers += [
            (starts[s] + ends[e], total.item(), offsets[s][0], offsets[e][1])
            for s in inside
            for e in inside
            if s <= e < s + 30
        ]
    logit, total, start, end = max(answers)
    return torch.tensor(logit - total).exp().item(), start, end


@torch.no_grad()
def check_answers(folder, measured):
    model = hf.AutoModelForQuestionAnswering.from_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    contexts = [*TEXTS, "  " + " ".join(TEXTS[1:] * 3 + TEXTS[:1])]
    settings = ["--max_seq_length", "48", "--doc_stride", "8", "--n_best_size", "48"]
    lines = predict(folder, "--question", QUESTION, *flags("context", contexts), *settings)
    for context, line in zip(contexts, lines, strict=True):
        score, start, end = best_answer(model, tokenizer, context, 48, 8)
        assert (line["start"], line["end"], line["prediction"]) == (start, end, context[start:end])
        assert measured("score", abs(line["score"] / score - 1)) < TOLERANCE


def check_masks(folder, measured):
    pipeline = hf.pipeline("fill-mask", folder, device="cpu")
    mask = pipeline.tokenizer.mask_token
    texts = [f"Anna went to {mask}.", f"The {mask} of {mask} is Paris."]
    for text, line in zip(texts, predict(folder, *flags("text", texts)), strict=True):
        filled = pipeline(text) if text.count(mask) > 1 else [pipeline(text)]
        for our_guesses, their_guesses in zip(line["masks"], filled, strict=True):
            for ours, theirs in zip(our_guesses, their_guesses, strict=True):
                assert (ours["token"], ours["token_str"]) == (theirs["token"], theirs["token_str"])
                assert measured("score", abs(ours["score"] / theirs["score"] - 1)) < TOLERANCE


def check_embeddings(folder, measured):
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    ours = torch.tensor([line["embedding"] for line in predict(folder, *flags("text", TEXTS))])
    assert measured("embedding", ((ours - theirs).norm() / theirs.norm()).item()) < TOLERANCE
    pair = predict(folder, "--text", TEXTS[0], "--text_pair", TEXTS[1])[0]
    assert abs(pair["score"] - torch.cosine_similarity(theirs[0], theirs[1], 0)) < TOLERANCE


def check_ranking(folder, measured):
    theirs = CrossEncoder(str(folder), device="cpu").predict([(QUESTION, text) for text in TEXTS])
    lines = predict(folder, "--query", QUESTION, *flags("document", TEXTS))
    for line, score in zip(lines, theirs, strict=True):
        assert measured("score", abs(line["score"] - score)) < TOLERANCE


@torch.no_grad()
def check_generation(folder, measured, beams):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    settings = ["--num_beams", str(beams), "--max_new_tokens", "12"]

    def generate(source):
        inputs = tokenizer(source, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=beams, max_new_tokens=12)[:, 1:]
        probability = (-model(**inputs, labels=ids).loss * ids.numel()).exp().item()
        return tokenizer.decode(ids[0], skip_special_tokens=True).strip(), probability

    prefix = "translate English to German: "
    lines = predict(folder, *flags("text", TEXTS), "--source_prefix", prefix, *settings)
    assert [line["prediction"] for line in lines] == [generate(prefix + t)[0] for t in TEXTS]
    lines = predict(folder, "--question", QUESTION, *flags("context", TEXTS), *settings)
    for context, line in zip(TEXTS, lines, strict=True):
        answer, probability = generate(f"question: {QUESTION} context: {context}")
        assert line["prediction"] == answer
        assert measured("score", abs(line["score"] / probability - 1)) < TOLERANCE


CLASSIFIER = hf.AutoModelForSequenceClassification


@pytest.mark.parametrize(
    ("problem", "names", "pair"),
    [
        ("single_label_classification", ["no", "maybe", "yes"], QUESTION),
        ("multi_label_classification", ["joy", "anger", "fear", "pride"], None),
        ("regression", ["LABEL_0"], None),
    ],
)
def test_classification(tmp_path, measured, problem, names, pair):
    save_encoder(tmp_path, "bert", CLASSIFIER, problem_type=problem, **labelled(names))
    check_classes(tmp_path, measured, pair)


def test_entities(tmp_path, measured):
    save_encoder(tmp_path, "bert", hf.AutoModelForTokenClassification, **labelled(TAGS))
    check_entities(tmp_path, measured)


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_answers(tmp_path, measured, family):
    save_encoder(tmp_path, family, hf.AutoModelForQuestionAnswering)
    check_answers(tmp_path, measured)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_masks(tmp_path, measured, family):
    save_encoder(tmp_path, family, hf.AutoModelForMaskedLM)
    check_masks(tmp_path, measured)


def test_embeddings(tmp_path, measured):
    save_encoder(tmp_path, "bert", hf.AutoModel)
    check_embeddings(tmp_path, measured)


def test_ranking(tmp_path, measured):
    save_encoder(tmp_path, "bert", CLASSIFIER, num_labels=1)
    check_ranking(tmp_path, measured)


@pytest.mark.parametrize("beams", [1, 3])
def test_generation(tmp_path, measured, beams):
    letters = sorted(set("".join(TEXTS)) - {" "})
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", "▁", *letters]]
    hf.T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained(tmp_path)
    torch.manual_seed(0)
    config_class, sizes = FAMILIES["flan-t5"]
    config = config_class(vocab_size=len(pieces), **sizes)
    hf.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    check_generation(tmp_path, measured, beams)


def test_the_hub_reads_the_model_card(tmp_path, train):
    save_encoder(tmp_path / "base", "bert", hf.AutoModel)
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": t, "label": t[:3]} for t in TEXTS])
    output = train(model_name_or_path=tmp_path / "base", train_file=rows, validation_file=rows)
    card = ModelCard.load(output / "README.md").data
    assert (card.library_name, card.pipeline_tag) == ("transformers", "text-classification")


@pytest.mark.skipif(not os.environ.get("BALLAST_REAL_MODELS"), reason="set BALLAST_REAL_MODELS")
@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", check_classes),
        ("dslim/bert-base-NER", check_entities),
        ("distilbert/distilbert-base-cased-distilled-squad", check_answers),
        ("google-bert/bert-base-uncased", check_masks),
        ("sentence-transformers/all-MiniLM-L6-v2", check_embeddings),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", check_ranking),
        ("google-t5/t5-small", partial(check_generation, beams=2)),
    ],
)
def test_published_models(measured, name, check):
    check(name, measured)
