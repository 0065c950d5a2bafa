"""What only DeBERTa has: its position buckets, its other options, and its tokenizer.

Its published files cannot be downloaded where these tests run. So the models are random, and the
tokenizer is built from T5's pieces in the layout of DeBERTa's spm.model."""

import json
import random

import pytest
import torch
import transformers as hf
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from test_models import check_gradients
from test_tokenizers import (
    ADDED,
    AWKWARD,
    T5,
    WITH_ADDED,
    compare,
    compare_with_saved,
    folder_of,
    shuffled,
)
from tiny_models import DEBERTA_V3, FAMILIES, Case, make_examples, make_model


def model_with(settings, head, folder, monkeypatch):
    monkeypatch.setitem(FAMILIES, "deberta-v3", (hf.DebertaV2Config, DEBERTA_V3 | settings))
    model = make_model(Case("deberta-v3", head))
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("qa", {"pos_att_type": "c2p"}),
        ("qa", {"pos_att_type": ["p2c"], "norm_rel_ebd": "none"}),
        ("qa", {"pos_att_type": ["c2p"], "share_att_key": False}),
        ("qa", {"pos_att_type": ["p2c"], "share_att_key": False, "position_buckets": -1}),
        ("qa", {"relative_attention": False, "norm_rel_ebd": "none"}),
        ("qa", {"conv_kernel_size": 5, "position_buckets": 7}),
        ("mlm", {"legacy": False}),
        ("mlm", {"conv_kernel_size": 3, "num_hidden_layers": 1}),
        ("classification", {"pooler_hidden_act": "tanh", "attention_head_size": 32}),
    ],
    ids=str,
)
def test_options(head, settings, one_batch, measured, monkeypatch, tmp_path):
    model = model_with(settings, head, tmp_path, monkeypatch)
    examples = make_examples(Case("deberta-v3", head), 3)
    check_gradients(one_batch(tmp_path, head, examples), model, examples, measured)


def test_the_published_buckets_past_the_last(one_batch, measured, monkeypatch, tmp_path):
    """A distance in the wrong bucket would move its gradient to another row of the table."""
    settings = {"position_buckets": 256, "max_relative_positions": -1, "num_hidden_layers": 1}
    settings |= {"max_position_embeddings": 512, "hidden_size": 16, "num_attention_heads": 1}
    model = model_with(settings, "qa", tmp_path, monkeypatch)
    ids = random.Random(1).choices(range(2, model.config.vocab_size), k=600)
    examples = [{"ids": ids, "start": 3, "end": 590}]
    ours = one_batch(tmp_path, "qa", examples)
    check_gradients(ours, model, examples, measured)
    model(
        torch.tensor([ids]),
        **{f"{k}_positions": torch.tensor([examples[0][k]]) for k in ["start", "end"]},
    ).loss.backward()
    want = model.deberta.encoder.rel_embeddings.weight.grad
    got = torch.tensor(ours["gradients"]["deberta.encoder.rel_embeddings.weight"]).view_as(want)
    assert ((got - want).norm(dim=1) <= 1e-3 * want.norm(dim=1)).all()


TEXTS = [
    *AWKWARD,
    *shuffled(AWKWARD, 100),
    "a\u00a0 b\u3000\u3000c \t,x\n.[MASK] \u0130! y [MASK]\t",
]


def write_published_layout(folder, **settings):
    """DeBERTa's pieces start with three controls, [UNK] and the bytes, and lack [MASK]."""
    model = ModelProto.FromString((folder_of(T5) / "spiece.model").read_bytes())
    words, kinds = [(p.piece, p.score) for p in model.pieces[3:6000]], ModelProto.SentencePiece
    del model.pieces[:]
    for name in ["[PAD]", "[CLS]", "[SEP]", "[UNK]"]:
        model.pieces.add(piece=name, type=kinds.UNKNOWN if name == "[UNK]" else kinds.CONTROL)
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", type=kinds.BYTE)
    for piece, score in words:
        model.pieces.add(piece=piece, score=score)
    model.trainer_spec.unk_id, model.trainer_spec.byte_fallback = 3, True
    folder.mkdir()
    (folder / "spm.model").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({"model_type": "deberta-v2"}))
    settings = {"do_lower_case": False, "vocab_type": "spm"} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return hf.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "settings",
    [{}, {"do_lower_case": True}, {"split_by_punct": True}, {"add_prefix_space": False}],
    ids=str,
)
def test_tokenizer_from_spm_model_alone(settings, tmp_path):
    reference = write_published_layout(tmp_path / "source", **settings)
    vocabulary = compare_with_saved(tmp_path / "source", reference, TEXTS, tmp_path / "saved")
    assert vocabulary["before"] + vocabulary["between"] == [1, 2]
    assert vocabulary["mask"] == vocabulary["size"] - 1


def test_tokenizer_with_added_tokens(tmp_path):
    reference = write_published_layout(tmp_path / "published")
    reference.add_tokens(ADDED)
    reference.save_pretrained(tmp_path / "source")
    compare_with_saved(tmp_path / "source", reference, [WITH_ADDED], tmp_path / "saved")


def test_tokenizer_json_of_transformers_4(tmp_path):
    """Its class now ignores the character map in such a file. A generic class applies it."""
    source = tmp_path / "source"
    write_published_layout(tmp_path / "published").save_pretrained(source)
    t5 = json.loads((folder_of(T5) / "tokenizer.json").read_bytes())
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    collapse = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    pipeline = json.loads((source / "tokenizer.json").read_bytes())
    pipeline["normalizer"]["normalizers"] = [strip, t5["normalizer"], collapse]
    (source / "tokenizer.json").write_text(json.dumps(pipeline))
    compare_with_saved(source, hf.AutoTokenizer.from_pretrained(source), TEXTS, tmp_path / "saved")

    config = json.loads((source / "tokenizer_config.json").read_bytes())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    texts, saved = [*TEXTS, "a \u200b", "\u200b"], tmp_path / "generic"
    vocabulary = compare(source, hf.AutoTokenizer.from_pretrained(source), texts, saved)
    assert compare(saved, hf.AutoTokenizer.from_pretrained(saved), texts) == vocabulary


def test_a_generic_class_runs_debertas_pipeline(tmp_path):
    source, saved = tmp_path / "source", tmp_path / "saved"
    settings = {"do_lower_case": True, "split_by_punct": True}
    write_published_layout(tmp_path / "published", **settings).save_pretrained(source)
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    config["tokenizer_class"] = "TokenizersBackend"
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    vocabulary = compare(source, hf.AutoTokenizer.from_pretrained(source), TEXTS, saved)
    assert compare(saved, hf.AutoTokenizer.from_pretrained(saved), TEXTS) == vocabulary
