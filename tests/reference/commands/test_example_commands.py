"""The command lines in the READMEs of transformers' example scripts train against a mock of the
hub. Their arguments are unchanged, except that /tmp becomes the test's own folder. The mock's data
sets have the real ones' names, layouts and columns, with a few model-written rows, and its models
are tiny."""

import io
import json
import math
import random
import shlex
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers as hf
import yaml
from conftest import BUILD
from hub_mock import CONVERSION, Hub
from labelled_runs import WORDS, make_tokenizer

GLUE = (
    "--do_train {} --max_seq_length 128 --per_device_train_batch_size 32 --learning_rate 2e-5 "
    "--num_train_epochs 3 --model_name_or_path bert-base-cased "
)
SEQ2SEQ = (
    "--model_name_or_path t5-small --do_train --do_eval --per_device_train_batch_size=4 "
    "--per_device_eval_batch_size=4 --overwrite_output_dir --predict_with_generate "
)
SUMMARIZE = SEQ2SEQ + '--source_prefix "summarize: " --output_dir /tmp/tst-summarization '
TRANSLATE = SEQ2SEQ + "--source_lang en --output_dir /tmp/tst-translation "
TEXT_COLUMNS = {
    "cola": "sentence",
    "sst2": "sentence",
    "mrpc": "sentence1 sentence2",
    "stsb": "sentence1 sentence2",
    "qqp": "question1 question2",
    "mnli": "premise hypothesis",
    "qnli": "question sentence",
    "rte": "sentence1 sentence2",
    "wnli": "sentence1 sentence2",
}
CLASSES = {
    "cola": "unacceptable acceptable",
    "sst2": "negative positive",
    "mrpc": "not_equivalent equivalent",
    "qqp": "not_duplicate duplicate",
    "mnli": "entailment neutral contradiction",
    "qnli": "entailment not_entailment",
    "rte": "entailment not_entailment",
    "wnli": "not_entailment entailment",
    "imdb": "neg pos",
    "ner": "O B-PER I-PER B-ORG I-ORG",
}
METRICS = {"cola": "matthews_correlation", "stsb": "pearson"}

# Each has its arguments, a metric that only the right task gives, and the saved model's class.
COMMANDS = {
    task: (
        GLUE.format("--do_eval") + f"--task_name {task} --output_dir /tmp/{task}/",
        METRICS.get(task, "accuracy"),
        "BertForSequenceClassification",
    )
    for task in TEXT_COLUMNS
} | {
    "imdb": (
        GLUE.format("--do_predict") + "--dataset_name imdb --output_dir /tmp/imdb/",
        None,
        "BertForSequenceClassification",
    ),
    "ner": (
        "--model_name_or_path bert-base-uncased --dataset_name conll2003 "
        "--output_dir /tmp/test-ner --do_train --do_eval",
        "f1",
        "BertForTokenClassification",
    ),
    "mlm": (
        "--model_name_or_path roberta-base --dataset_name wikitext --dataset_config_name "
        "wikitext-2-raw-v1 --per_device_train_batch_size 8 --per_device_eval_batch_size 8 "
        "--do_train --do_eval --output_dir /tmp/test-mlm",
        "accuracy",
        "RobertaForMaskedLM",
    ),
    "cnn_dailymail": (
        SUMMARIZE + '--dataset_name cnn_dailymail --dataset_config "3.0.0"',
        "rougeLsum",
        "T5ForConditionalGeneration",
    ),
    "xsum": (SUMMARIZE + "--dataset_name xsum", "rougeLsum", "T5ForConditionalGeneration"),
    "wmt16": (
        TRANSLATE + '--target_lang ro --source_prefix "translate English to Romanian: " '
        "--dataset_name wmt16 --dataset_config_name ro-en",
        "bleu",
        "T5ForConditionalGeneration",
    ),
    "wmt14": (
        TRANSLATE + '--target_lang de --source_prefix "translate English to German: " '
        "--dataset_name stas/wmt14-en-de-pre-processed",
        "bleu",
        "T5ForConditionalGeneration",
    ),
}
rng = random.Random(0)


def sentence():
    return " ".join(rng.choices(WORDS, k=4))


def class_label(task):
    return {"_type": "ClassLabel", "names": CLASSES[task].split()}


def parquet(make_row, split, features=None):
    table = pa.Table.from_pylist([make_row(split, i) for i in range(6)])
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), stream := io.BytesIO())
    return stream.getvalue()


def add_with_card(hub, name, configs):
    """`configs` maps each name to its splits, the maker of a row, and its features."""
    files, listed = {}, []
    for config, (splits, make_row, features) in configs.items():
        paths = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        listed.append({"config_name": config, "data_files": paths})
        for split in splits:
            files[f"{config}/{split}-00000-of-00001.parquet"] = parquet(make_row, split, features)
    files["README.md"] = f"---\n{yaml.dump({'configs': listed})}---\n"
    hub.add(name, files, old_name=name.split("/")[1])


def add_with_script(hub, name, config, make_row, features=None):
    short = name.split("/")[1]
    hub.add(name, {f"{short}.py": "", "README.md": "# A script\n"}, old_name=short)
    files = {f"{config}/{s}/0000.parquet": parquet(make_row, s, features) for s in SPLITS}
    hub.add(name, files, CONVERSION)


SPLITS = ["train", "validation", "test"]


def glue_config(task):
    def row(split, i):
        label = i * 0.8 if task == "stsb" else i % len(CLASSES[task].split())
        texts = {column: sentence() for column in TEXT_COLUMNS[task].split()}
        return texts | {"label": -1 if "test" in split else label, "idx": i}

    mnli = ["train", *(f"{s}_{kind}" for s in SPLITS[1:] for kind in ["matched", "mismatched"])]
    features = {"label": class_label(task)} if task in CLASSES else None
    return mnli if task == "mnli" else SPLITS, row, features


def with_texts(*columns):
    return lambda _, i: {column: sentence() for column in columns} | {"id": f"{i:x}"}


def translation(*languages):
    return lambda *_: {"translation": {language: sentence() for language in languages}}


def add_data_sets(hub):
    add_with_card(hub, "nyu-mll/glue", {task: glue_config(task) for task in TEXT_COLUMNS})
    reviews = (
        ["train", "test", "unsupervised"],
        lambda _, i: {"text": sentence(), "label": i // 3},
        {"label": class_label("imdb")},
    )
    add_with_card(hub, "stanfordnlp/imdb", {"plain_text": reviews})
    lines = SPLITS, lambda _, i: {"text": f" {sentence()} \n" if i % 2 else ""}, None
    add_with_card(hub, "Salesforce/wikitext", {f"wikitext-{n}-raw-v1": lines for n in [103, 2]})
    news = SPLITS, with_texts("article", "highlights"), None
    add_with_card(hub, "abisee/cnn_dailymail", {"1.0.0": news, "3.0.0": news})
    pairs = {f"{a}-en": (SPLITS, translation(a, "en"), None) for a in ["de", "ro"]}
    add_with_card(hub, "wmt/wmt16", pairs)
    add_with_script(hub, "EdinburghNLP/xsum", "default", with_texts("document", "summary"))
    add_with_script(hub, "stas/wmt14-en-de-pre-processed", "ende", translation("de", "en"))
    tags = {"pos_tags": [7, 8, 9, 7], "chunk_tags": [6, 6, 7, 7], "ner_tags": [1, 2, 0, 3]}
    add_with_script(
        hub,
        "eriktks/conll2003",
        "conll2003",
        lambda _, i: {"id": str(i), "tokens": sentence().split()} | tags,
        {"ner_tags": {"_type": "Sequence", "feature": class_label("ner")}},
    )


def add_models(hub, folder):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    sizes |= {"num_hidden_layers": 1, "vocab_size": 300}
    t5_sizes = {"d_model": 16, "d_ff": 16, "d_kv": 16, "num_heads": 1, "num_layers": 1}
    pieces = ["<pad>", "</s>", "<unk>", "▁", *sorted(set("".join(WORDS)))]
    bert = hf.BertForMaskedLM(hf.BertConfig(**sizes)), make_tokenizer("bert")
    models = {
        "bert-base-cased": bert,
        "bert-base-uncased": bert,
        "roberta-base": (
            hf.RobertaForMaskedLM(hf.RobertaConfig(**sizes)),
            make_tokenizer("roberta"),
        ),
        "t5-small": (
            hf.T5ForConditionalGeneration(
                hf.T5Config(vocab_size=300, decoder_start_token_id=0, **t5_sizes)
            ),
            hf.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0),
        ),
    }
    for name, parts in models.items():
        for part in parts:
            part.save_pretrained(folder / name)
        hub.add(name, {f.name: f.read_bytes() for f in (folder / name).iterdir()}, kind="models")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    with Hub() as hub:
        add_data_sets(hub)
        add_models(hub, home)
        yield hub.environment(home)


@pytest.mark.parametrize("name", COMMANDS)
def test_example_command(environment, tmp_path, name):
    arguments, metric, model_class = COMMANDS[name]
    words = [word.replace("/tmp/", f"{tmp_path}/out/") for word in shlex.split(arguments)]
    done = subprocess.run(
        [BUILD / "train", *words],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "unknown key" not in done.stderr
    (output,) = (tmp_path / "out").iterdir()
    results = json.loads((output / "all_results.json").read_text())
    config = json.loads((output / "config.json").read_text())
    assert math.isfinite(results["train_loss"])
    assert config["architectures"] == [model_class]
    if name in CLASSES:
        assert list(config["id2label"].values()) == CLASSES[name].split()
    if metric:
        assert f"eval_{metric}" in results
    else:
        assert len((output / "predictions.jsonl").read_text().splitlines()) == 6
