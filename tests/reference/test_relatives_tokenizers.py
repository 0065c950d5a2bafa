"""The tokenizers of ModernBERT, MPNet, CamemBERT, ByT5 and CodeT5, against Hugging Face's.

Those of the last three are built here, in the files and layouts that their publishers use."""

import json
import random
import unicodedata

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from test_tokenizers import (
    ADDED,
    AWKWARD,
    MODERNBERT,
    MPNET,
    ROBERTA,
    T5,
    WITH_ADDED,
    compare,
    compare_vocabulary,
    compare_with_saved,
    copy_of,
    decoded,
    folder_of,
    ours,
    reference_for,
    shuffled,
)
from transformers import AutoTokenizer

TEXTS = [*AWKWARD, *shuffled(AWKWARD, 50), "<s>NOTUSED a </s>NOTUSED<unk>NOTUSED"]


def write_json(path, value):
    path.write_text(json.dumps(value))


def token(text, **flags):
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True}
    return {"content": text, "__type": "AddedToken"} | plain | flags


def test_modernbert_is_saved_as_the_same_tokenizer(tmp_path):
    texts = [*TEXTS, "def f():\n" + " " * 29 + "return |||IP_ADDRESS||| [unused0]"]
    compare_with_saved(folder_of(MODERNBERT), reference_for(MODERNBERT), texts, tmp_path)


def test_nfc_of_every_character_that_it_can_change():
    """Each alone, decomposed, between marks that it may have to pass, and in random company."""
    characters = [chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000]
    marks = [c for c in characters if unicodedata.category(c) in ("Mn", "Mc")]
    composed = [c for c in characters if unicodedata.normalize("NFD", c) != c]
    composed = [c for c in composed if not "\uac40" <= c <= "\ud7a3"]  # most Hangul is alike
    jamo = [chr(code) for code in range(0x10FF, 0x1200)]
    parts = composed + [unicodedata.normalize("NFD", c) for c in composed]
    parts += [f"a\u0345{mark}\u0334" for mark in marks] + [f"\uac00{c}\u1100{c}" for c in jamo]
    draw = random.Random(3)
    common = [chr(code) for code in range(0x300, 0x346)] + list("aeoAE \u03b1\u1ec7\u0958\u0344")
    parts += ["".join(draw.choices(common, k=6)) for _ in range(2000)]
    texts = [" ".join(parts[at : at + 20]) for at in range(0, len(parts), 20)]
    compare(folder_of(MODERNBERT), reference_for(MODERNBERT), [*texts, "\u0344\u0323", "\u0f73"])


@pytest.mark.parametrize("pieces", ["tokenizer.json", "vocab.txt"])
def test_mpnet(pieces, tmp_path):
    folder = copy_of(MPNET, tmp_path / "source", pieces, "config.json")
    vocabulary = compare_with_saved(
        folder, AutoTokenizer.from_pretrained(folder), TEXTS, tmp_path / "saved"
    )
    assert vocabulary["before"] + vocabulary["between"] == [0, 2, 2]


def test_camembert(tmp_path):
    """From a SentencePiece model that starts as CamemBERT's does, and from a tokenizer.json."""
    model = ModelProto.FromString((folder_of(T5) / "spiece.model").read_bytes())
    kinds = ModelProto.SentencePiece
    firsts = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    for piece, (text, kind) in zip(model.pieces, firsts, strict=False):
        piece.piece, piece.type = text, kind
    folder = tmp_path / "source"
    folder.mkdir()
    (folder / "sentencepiece.bpe.model").write_bytes(model.SerializeToString())
    write_json(folder / "config.json", {"model_type": "camembert"})
    names = ["<s>NOTUSED", "</s>NOTUSED"]
    write_json(folder / "tokenizer_config.json", {"additional_special_tokens": names})

    reference = AutoTokenizer.from_pretrained(folder)
    vocabulary = compare_with_saved(folder, reference, TEXTS, tmp_path / "saved")
    assert (vocabulary["before"], vocabulary["after"], vocabulary["mask"]) == ([5], [6], 32004)

    reference.save_pretrained(tmp_path / "theirs")
    compare(tmp_path / "theirs", AutoTokenizer.from_pretrained(tmp_path / "theirs"), TEXTS)
    (tmp_path / "theirs/tokenizer_config.json").write_text(
        '{"tokenizer_class": "CamembertTokenizer"}'
    )
    compare(tmp_path / "theirs", AutoTokenizer.from_pretrained(tmp_path / "theirs"), TEXTS)


def test_codet5(tmp_path):
    """RoBERTa's kind of files, with padding first and the sentinels last."""
    folder = copy_of(ROBERTA, tmp_path / "source", "merges.txt")
    words = json.loads((folder_of(ROBERTA) / "vocab.json").read_bytes())
    specials = ["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
    sentinels = [f"<extra_id_{number}>" for number in reversed(range(100))]
    pieces = specials + [word for word in words if word not in specials] + sentinels
    write_json(folder / "vocab.json", {piece: id_ for id_, piece in enumerate(pieces)})
    write_json(folder / "config.json", {"model_type": "t5"})
    settings = {"tokenizer_class": "RobertaTokenizer", "mask_token": token("<mask>", lstrip=True)}
    extras = [token(name, lstrip=True, special=True) for name in sentinels]
    settings["additional_special_tokens"] = extras
    write_json(folder / "tokenizer_config.json", settings)

    reference = AutoTokenizer.from_pretrained(folder)
    vocabulary = compare_with_saved(folder, reference, TEXTS, tmp_path / "saved")
    assert (vocabulary["before"], vocabulary["after"]) == ([1], [2])
    assert (vocabulary["first_sentinel"], vocabulary["sentinels"]) == (len(pieces) - 1, 100)


def compare_bytes(folder, reference, *save_to):
    """ByT5's class gives no offsets."""
    draw = random.Random(4)
    texts = [*TEXTS, WITH_ADDED]
    rows = [[draw.randrange(len(reference)) for _ in range(12)] for _ in range(200)]
    vocabulary, answers = ours(folder, texts + rows, *save_to)
    ids = reference(texts, add_special_tokens=False)["input_ids"]
    assert [answer["ids"] for answer in answers[: len(texts)]] == ids
    assert [answer["text"] for answer in answers] == [decoded(reference, r) for r in ids + rows]
    compare_vocabulary(vocabulary, reference)
    return vocabulary


PUBLISHED_BYT5 = {
    "tokenizer_class": "ByT5Tokenizer",
    "eos_token": token("</s>"),
    "unk_token": token("<unk>"),
    "pad_token": token("<pad>"),
    "extra_ids": 125,
    "additional_special_tokens": [f"<extra_id_{number}>" for number in range(125)],
}


@pytest.mark.parametrize("settings", [None, PUBLISHED_BYT5], ids=["class-alone", "published"])
def test_byt5(settings, tmp_path):
    folder, saved, theirs = (tmp_path / name for name in ["source", "saved", "theirs"])
    folder.mkdir()
    write_json(folder / "config.json", {"model_type": "t5", "tokenizer_class": "ByT5Tokenizer"})
    if settings:
        write_json(folder / "tokenizer_config.json", settings)
    reference = AutoTokenizer.from_pretrained(folder)
    vocabulary = compare_bytes(folder, reference, saved)
    assert (vocabulary["size"], vocabulary["first_sentinel"]) == (384, 258)
    assert compare_bytes(saved, AutoTokenizer.from_pretrained(saved)) == vocabulary

    reference.add_tokens([added for added in ADDED if not added.single_word])
    reference.save_pretrained(theirs)
    compare_bytes(theirs, AutoTokenizer.from_pretrained(theirs))
