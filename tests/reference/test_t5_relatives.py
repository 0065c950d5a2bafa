"""ByT5 and CodeT5, which are T5 with other tokenizers, in whole runs on text against PyTorch."""

import random

import pytest
import torch
import transformers as hf
from labelled_runs import BATCH, STEPS, WORDS, check_training, make_tokenizer, write_rows
from tiny_models import T5

# ByT5 has gated GELU. CodeT5 has RoBERTa's kind of tokenizer, which puts <s> before every target.
RELATIVES = {
    "byt5": (hf.ByT5Tokenizer, {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 1}),
    "codet5": (lambda: make_tokenizer("roberta"), {}),
}


@pytest.mark.parametrize("name", RELATIVES)
def test_training_on_text_matches_pytorch(name, train, measured, tmp_path):
    torch.manual_seed(0)
    make, settings = RELATIVES[name]
    tokenizer = make()
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    ids["decoder_start_token_id"] = tokenizer.pad_token_id
    config = hf.T5Config(vocab_size=len(tokenizer), **T5 | settings | ids)
    model = hf.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")

    draw = random.Random(1)
    rows = [
        {key: " ".join(draw.choices(WORDS, k=draw.randint(1, 9))) for key in ["source", "target"]}
        for _ in range(STEPS * BATCH)
    ]

    def loss_of(model, batch):
        sources, targets = ([row[key] for row in batch] for key in ["source", "target"])
        inputs = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
        return model(**inputs).loss

    output = check_training(
        *(train, measured, model, rows, loss_of, "whole"),
        model_name_or_path=tmp_path / "model",
        task="seq2seq",
        train_file=write_rows(tmp_path / "train.jsonl", rows),
    )
    saved = hf.AutoTokenizer.from_pretrained(output)
    assert type(saved) is type(tokenizer)
    assert saved(rows[0]["source"]) == tokenizer(rows[0]["source"])
