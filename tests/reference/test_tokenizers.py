"""Our tokenizers against Hugging Face's: ids, offsets, decoded text and saved folders."""

import functools
import gzip
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT
from huggingface_hub import snapshot_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AddedToken, AutoTokenizer

ENCODE = BUILD / "tests/reference/encode"
DATA = Path(os.environ.get("BALLAST_DATA", ROOT.parent / "shared/data"))

UNCASED = "google-bert/bert-base-uncased"
CASED = "distilbert/distilbert-base-cased-distilled-squad"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
T5 = "google-t5/t5-small"
FLAN = "google/flan-t5-small"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
MODERNBERT = "answerdotai/ModernBERT-base"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MODELS = [UNCASED, CASED, MULTILINGUAL, T5, FLAN, ROBERTA, XLMR, MODERNBERT, MPNET]
FILES = [
    "config.json",
    "token*.json",
    "special_tokens_map.json",
    "vocab.*",
    "merges.txt",
    "*.model",
]

# Model-written. None has a character that Unigram deletes at the start of a stretch of text, where
# Hugging Face's offsets go astray; tests/unit/data/test_tokenizer_unigram.c has that case.
AWKWARD = [
    "",
    " ",
    " \t\r\n\u00a0\u3000 ",
    "a  b\u00a0Caf\u00e9 a\u200bb Cafe\u0301 ",
    "  Leading, trailing, and   inner spaces.  \n\nA new paragraph\r\n",
    "I'm sure they've said it's O'Neil's, so DON'T; we'll see ' quoted ' , n't . ?",
    "$3,000.50 + 7% = 10^3 | ~x_y `z` {a} [b] <c> #1 @home \\ 1990\u201395 \u00bd x\u00b2 000000",
    "\u0130stanbul \u039f\u0394\u03a5\u03a3\u03a3\u0395\u03a5\u03a3 Stra\u00dfe \u01c5 \u212b",
    "\ufb01ne \uff21\uff22\uff43 \u2460 \u2122 \u3300 \ufdfa \u2026 \uff76\uff9e \u00a8",
    "北京是中国的首都。東京タワーは333メートル、서울은 한국의 수도다. \uf900 \U00020000",
    "नमस्ते दुनिया क्षत्रिय สวัสดีน้ำ مَرْحَبًا שָׁלוֹם Привет, ёж! Tiếng Việt",
    "\U0001f600 \U0001f469\u200d\U0001f52c\U0001f1eb\U0001f1f7 \u2764\ufe0f 1\ufe0f\u20e3",
    "nul\x00byte bell\x07 del\x7f next\x85line soft\u00adhyphen \ufffd \ufeff \ue000 \u0378",
    "\u0301 a\u0301\u0323 \u0323\u0301 e\u0302\u0301 \u2e44 a\u08d4b \u166d",
    "[CLS] a[MASK]b [mask] [SEP][SEP] [UNK] [PAD] [unused5] ##ing [MASK",
    "<s>a <mask> b  <mask></s> <pad><unk> <extra_id_0>x <extra_id_10> <extra_id_100> </s",
    "\u2581 a\u2581b \u2581\u2581c \u0120d",
    "x" * 100 + " " + "x" * 101 + " " + "\u00e9" * 100 + " " + "=" * 300 + " " * 70 + "end",
]
# Each is its own normal form: releases of `tokenizers` differ in how they decode one that is not.
ADDED = [
    AddedToken("covid-19", normalized=True),
    AddedToken("RNA", normalized=False, single_word=True),
    AddedToken("RNAse", normalized=False),
    AddedToken("新冠", normalized=False),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=True),
    AddedToken("<own>", special=True),
]
WITH_ADDED = "covid-19 Covid-19s mRNA RNA, RNA_ RNAses 新冠病毒 a \t<left> <right>\n b<own>c <OWN>"


def name_of(model):
    return model.split("/")[-1]


@functools.cache
def folder_of(model):
    return Path(snapshot_download(model, allow_patterns=FILES))


@functools.cache
def reference_for(model):
    return AutoTokenizer.from_pretrained(folder_of(model))


def shuffled(texts, count=200):
    """Seeded joins of the texts' fragments, which put odd characters side by side."""
    draw = random.Random(1)
    fragments = [text[at : at + 3] for text in texts for at in range(min(len(text), 80))]
    fragments = [part for part in fragments if not set(part) & set("\x07\x7f")]
    return ["".join(draw.choices(fragments, k=8)) for _ in range(count)]


def ours(folder, requests, *save_to):
    if not ENCODE.exists():
        pytest.fail(f"{ENCODE} is missing; make it first")
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(
        [ENCODE, folder, *save_to], input=lines.encode(), capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    vocabulary, *answers = map(json.loads, done.stdout.splitlines())
    return vocabulary, answers


def decoded(reference, ids):
    return reference.decode(ids, skip_special_tokens=True).replace("\0", "")


def compare(folder, reference, texts, *save_to):
    vocabulary, answers = ours(folder, texts, *save_to)
    theirs = reference(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    for text, answer, ids, offsets in zip(
        texts, answers, theirs["input_ids"], theirs["offset_mapping"], strict=True
    ):
        assert answer["ids"] == ids, ascii(text)
        assert answer["offsets"] == [edge for pair in offsets for edge in pair], ascii(text)
        assert answer["text"] == decoded(reference, ids), ascii(text)
    compare_vocabulary(vocabulary, reference)
    return vocabulary


def compare_vocabulary(vocabulary, reference):
    assert vocabulary["size"] == len(reference)
    for key, role in {"unknown": "unk", "padding": "pad", "mask": "mask", "end": "eos"}.items():
        theirs = getattr(reference, f"{role}_token_id")
        assert vocabulary[key] == (-1 if theirs is None else theirs), key
    a, b = reference(["one", "two"], add_special_tokens=False)["input_ids"]
    first, second = vocabulary["before"] + a + vocabulary["between"], b + vocabulary["after"]
    pair = reference("one", "two")
    assert pair["input_ids"] == first + second
    types = pair.get("token_type_ids")
    if types is None or "distilbert" in reference.name_or_path:  # DistilBERT ignores them
        types = [0] * len(pair["input_ids"])
    assert types == [0] * len(first) + [vocabulary["second_type"]] * len(second)
    assert vocabulary["truncates_left"] == (reference.truncation_side == "left")


def copy_of(model, folder, *names):
    folder.mkdir()
    for name in names:
        shutil.copyfile(folder_of(model) / name, folder / name)
    return folder


def compare_with_saved(folder, reference, texts, saved):
    vocabulary = compare(folder, reference, texts, saved)
    loaded = AutoTokenizer.from_pretrained(saved)
    assert isinstance(loaded, type(reference))
    assert compare(saved, loaded, texts) == vocabulary
    return vocabulary


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_awkward_text(model):
    compare(folder_of(model), reference_for(model), AWKWARD + shuffled(AWKWARD))


@pytest.mark.parametrize("model", [UNCASED, T5, ROBERTA, MODERNBERT], ids=name_of)
def test_decoding_any_ids(model):
    reference = reference_for(model)
    draw = random.Random(2)
    limits = [300, 1200, len(reference) + 28]  # single bytes and punctuation have low ids
    rows = [[draw.randrange(limit) for _ in range(12)] for limit in limits * 200]
    _, answers = ours(folder_of(model), rows)
    assert [answer["text"] for answer in answers] == [decoded(reference, row) for row in rows]


@functools.cache
def public_texts():
    texts = []
    for name in ["dev-v1.1", "xquad.de", "xquad.zh"]:
        with gzip.open(DATA / f"squad/{name}.json.gz") as file:
            for article in json.load(file)["data"]:
                paragraph = article["paragraphs"][0]
                texts += [paragraph["context"], paragraph["qas"][0]["question"]]
    return texts


@pytest.mark.skipif(not (DATA / "squad").is_dir(), reason=f"no public data in {DATA}")
@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_public_text(model):
    compare(folder_of(model), reference_for(model), public_texts())


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (UNCASED, ["vocab.txt"]),
        (CASED, ["vocab.txt", "config.json"]),
        (T5, ["spiece.model", "tokenizer_config.json"]),
        (FLAN, ["spiece.model"]),
    ],
    ids=["uncased", "cased", "t5", "flan"],
)
def test_older_files_load_and_save_as_the_same_tokenizer(model, names, tmp_path):
    folder = copy_of(model, tmp_path / "source", *names)
    compare_with_saved(folder, reference_for(model), AWKWARD, tmp_path / "saved")


def test_xlmr_from_its_sentencepiece_model(tmp_path):
    folder = copy_of(XLMR, tmp_path / "source", "sentencepiece.bpe.model")
    compare_with_saved(folder, reference_for(XLMR), AWKWARD, tmp_path / "saved")


def test_a_model_made_as_mt5s_was(tmp_path):
    """With byte fallback, and with sentinels as its last pieces."""
    model = ModelProto.FromString((folder_of(T5) / "spiece.model").read_bytes())
    model.trainer_spec.byte_fallback = True
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", type=ModelProto.SentencePiece.BYTE)
    for number in reversed(range(100)):
        model.pieces.add(piece=f"\u2581<extra_id_{number}>")
    folder = copy_of(T5, tmp_path / "source", "config.json")
    (folder / "spiece.model").write_bytes(model.SerializeToString())
    reference = AutoTokenizer.from_pretrained(folder, extra_ids=0)
    vocabulary = compare_with_saved(folder, reference, AWKWARD, tmp_path / "saved")
    assert (vocabulary["first_sentinel"], vocabulary["sentinels"]) == (len(reference) - 1, 100)


def test_a_frame_that_no_class_has_is_saved_as_it_is(tmp_path):
    pipeline = json.loads((folder_of(UNCASED) / "tokenizer.json").read_bytes())
    pipeline["post_processor"] = {
        "type": "RobertaProcessing",
        "cls": ["[CLS]", 101],
        "sep": ["[SEP]", 102],
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(pipeline))
    saved = copy_of(UNCASED, tmp_path / "saved", "config.json")
    vocabulary, _ = ours(tmp_path, [], saved)
    assert vocabulary["between"] == [102, 102]
    assert compare(saved, AutoTokenizer.from_pretrained(saved), AWKWARD) == vocabulary


@pytest.mark.parametrize(
    ("model", "names", "settings"),
    [
        (ROBERTA, ["vocab.json", "merges.txt"], {}),
        (ROBERTA, ["vocab.json", "merges.txt"], {"trim_offsets": False, "add_prefix_space": True}),
        (ROBERTA, ["tokenizer.json"], {"add_prefix_space": True, "split_special_tokens": True}),
        (UNCASED, ["tokenizer.json"], {"do_lower_case": True, "strip_accents": False}),
        (UNCASED, ["vocab.txt"], {"do_lower_case": False, "strip_accents": True}),
        (UNCASED, ["tokenizer.json"], {"tokenize_chinese_chars": False, "mask_token": "[NEW]"}),
        (UNCASED, ["vocab.txt"], {"model_input_names": ["input_ids"], "truncation_side": "left"}),
        (UNCASED, ["vocab.txt"], {"tokenizer_class": "DistilBertTokenizer", "own_token": "O'Neil"}),
    ],
)
def test_settings(model, names, settings, tmp_path):
    folder = copy_of(model, tmp_path / "source", "config.json", *names)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    reference = AutoTokenizer.from_pretrained(folder)
    compare_with_saved(folder, reference, AWKWARD, tmp_path / "saved")


@pytest.mark.parametrize("model", [UNCASED, T5, ROBERTA], ids=name_of)
def test_added_tokens(model, tmp_path):
    reference = AutoTokenizer.from_pretrained(folder_of(model))
    reference.add_tokens(ADDED)
    reference.save_pretrained(tmp_path / "source")
    compare_with_saved(tmp_path / "source", reference, [WITH_ADDED], tmp_path / "saved")


def metaspace(scheme):
    return {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": True}


COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
WHITESPACE_FIRST = {
    "type": "Sequence",
    "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace("first")],
}
LEFT = {"direction": "Left", "max_length": 512, "strategy": "LongestFirst", "stride": 0}


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (UNCASED, {"truncation": LEFT}),
        (UNCASED, {"post_processor": None}),
        (ROBERTA, {"post_processor": None}),
        (T5, {"normalizer": None, "pre_tokenizer": metaspace("always")}),
        (T5, {"normalizer": None, "pre_tokenizer": WHITESPACE_FIRST}),
        (
            T5,
            {
                "normalizer": {"type": "Sequence", "normalizers": [STRIP, COLLAPSE]},
                "pre_tokenizer": metaspace("first"),
            },
        ),
    ],
)
def test_a_generic_class_runs_the_pipeline_as_it_is(model, changes, tmp_path):
    folder = copy_of(model, tmp_path / "source", "config.json")
    pipeline = json.loads((folder_of(model) / "tokenizer.json").read_bytes())
    (folder / "tokenizer.json").write_text(json.dumps(pipeline | changes))
    settings = {"tokenizer_class": "TokenizersBackend", "do_lower_case": False}
    settings |= reference_for(model).special_tokens_map
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    texts, saved = AWKWARD + shuffled(AWKWARD, 50), tmp_path / "saved"
    vocabulary = compare(folder, AutoTokenizer.from_pretrained(folder), texts, saved)
    assert compare(saved, AutoTokenizer.from_pretrained(saved), texts) == vocabulary
