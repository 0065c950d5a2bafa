"""What tiny_models.py cannot show of ModernBERT: long sequences, older configs and offsets."""

import json
import random

import pytest
import torch
import transformers as hf
from labelled_runs import WORDS, read_rows, write_rows
from test_models import check_gradients, check_head_output
from test_tokenizers import MODERNBERT as PUBLISHED
from test_tokenizers import reference_for
from tiny_models import MODERNBERT, VOCABULARY, Case, make_examples, make_model

QA = Case("modernbert", "qa")


def test_8192_tokens_match_pytorch(one_batch, measured, tmp_path):
    """One head of 64, with scores so sharp that an error in a late position's angle shows."""
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 1, "num_hidden_layers": 1}
    sizes |= {"max_position_embeddings": 8192, "initializer_range": 0.25}
    config = hf.ModernBertConfig(vocab_size=VOCABULARY, **MODERNBERT | sizes)
    model = hf.AutoModelForQuestionAnswering.from_config(config, attn_implementation="sdpa").eval()
    model.save_pretrained(tmp_path)
    ids = random.Random(0).choices(range(2, VOCABULARY), k=8192)
    examples = [{"ids": ids, "start": 8100, "end": 8191}]
    ours = one_batch(tmp_path, QA.task, examples)
    check_gradients(ours, model, examples, measured)
    check_head_output(QA, ours, model, examples)


@pytest.mark.parametrize("local_theta", [30.0, None])
def test_a_config_of_transformers_4(local_theta, one_batch, measured, tmp_path):
    thetas = {"full_attention": 500.0, "sliding_attention": local_theta or 500.0}
    model = make_model(
        QA,
        layer_types=["full_attention", "sliding_attention"] * 2,
        rope_parameters={k: {"rope_type": "default", "rope_theta": v} for k, v in thetas.items()},
    )
    model.save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    config = json.loads(path.read_text())
    del config["layer_types"], config["rope_parameters"]
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0}
    path.write_text(json.dumps(config | older | {"local_rope_theta": local_theta}))
    examples = make_examples(QA, 2)
    check_gradients(one_batch(tmp_path, QA.task, examples), model, examples, measured)


def test_answers_leave_out_the_space_that_their_first_token_has(train, tmp_path):
    tokenizer = reference_for(PUBLISHED)
    config = hf.ModernBertConfig(vocab_size=len(tokenizer), **MODERNBERT)
    hf.AutoModelForQuestionAnswering.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    words = [word for word in WORDS if len(tokenizer.tokenize(f" {word}")) == 1]
    draw = random.Random(1)
    contexts = ["".join(f" {word}" for word in draw.choices(words, k=12)) for _ in range(5)]
    rows = [{"id": str(i), "question": "the", "context": text} for i, text in enumerate(contexts)]
    test_file = write_rows(tmp_path / "test.jsonl", rows)
    output = train(model_name_or_path=tmp_path / "model", test_file=test_file, doc_stride=8)

    for context, row in zip(contexts, read_rows(output / "predictions.jsonl"), strict=True):
        assert row["prediction"] == context[row["start"] : row["end"]]
        assert row["prediction"].split(" ")[0] in words
