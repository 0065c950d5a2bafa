"""Greedy and beam search against Hugging Face's `generate`."""

import gzip
import json
import os
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from huggingface_hub import snapshot_download
from tiny_models import Case, make_examples, make_model
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

END = 1
SQUAD_DEV = os.environ.get("BALLAST_SQUAD_DEV")


def their_outputs(model, sources, max_tokens, beams, batch=8, **options):
    outputs = []
    for first in range(0, len(sources), batch):
        rows = [torch.tensor(ids) for ids in sources[first : first + batch]]
        generated = model.generate(
            torch.nn.utils.rnn.pad_sequence(rows, batch_first=True),
            attention_mask=torch.nn.utils.rnn.pad_sequence(
                [torch.ones_like(row) for row in rows], batch_first=True
            ),
            max_new_tokens=max_tokens,
            num_beams=beams,
            **options,
        )
        for ids in generated[:, 1:].tolist():
            outputs.append(ids[: ids.index(END) + 1] if END in ids else ids)
    return outputs


def talkative_model(family):
    """A random model repeats itself for ever; this one varies, and ends at many lengths."""
    model = make_model(Case(family, "seq2seq"))
    with torch.no_grad():
        model.shared.weight *= 0.3
        model.decoder.final_layer_norm.weight *= 4 if family == "t5" else 1
        model.lm_head.weight[END] *= 2
    return model


@pytest.mark.parametrize("family", ["t5", "flan-t5"])
@pytest.mark.parametrize(
    ("beams", "options"),
    [
        (1, {}),
        (2, {}),
        (4, {}),
        (4, {"length_penalty": 1.2}),
        (3, {"length_penalty": 0.0}),
        (3, {"early_stopping": True}),
    ],
    ids=str,
)
def test_tiny_models_generate_as_hugging_face_does(family, beams, options, one_batch, tmp_path):
    model = talkative_model(family)
    model.save_pretrained(tmp_path)
    examples = make_examples(Case(family, "seq2seq"), 24)
    job = {key: float(value) for key, value in options.items()}
    ours = one_batch(tmp_path, "seq2seq", examples, max_tokens=25, beams=beams, batch=7, **job)
    theirs = their_outputs(model, [example["ids"] for example in examples], 25, beams, **options)
    assert ours["generated"] == theirs
    assert len({len(ids) for ids in theirs}) > 2, "the outputs are too alike to test the search"


def prompts(path, count):
    """Evenly spread over a SQuAD file."""
    raw = path.read_bytes()
    articles = json.loads(gzip.decompress(raw) if path.suffix == ".gz" else raw)["data"]
    every = [
        f"question: {question['question']} context: {paragraph['context']}"
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    return every[:: len(every) // count][:count]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
@pytest.mark.parametrize("beams", [1, 4])
def test_pretrained_models_answer_as_hugging_face_does(name, beams, one_batch):
    """SQuAD's 200 questions take minutes, so by default a few of the demo's stand in."""
    chosen = prompts(Path(SQUAD_DEV), 200) if SQUAD_DEV else prompts(ROOT / "demo/dev.json", 8)
    folder = snapshot_download(name, allow_patterns=["*.json", "*.model", "model.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    sources = sorted(tokenizer(chosen, truncation=True, max_length=384).input_ids, key=len)

    examples = [{"ids": ids} for ids in sources]
    ours = one_batch(folder, "seq2seq", examples, max_tokens=30, beams=beams, batch=8)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    theirs = their_outputs(model, sources, 30, beams)
    assert ours["generated"] == theirs
