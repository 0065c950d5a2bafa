"""dataset_name against a mock of the hub, with load_dataset as the reference. Each row's text is a
number of its own, which is one token, so the tokens show which rows were read and in what order."""

import gzip
import io
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BUILD
from hub_mock import CONVERSION, TOKEN, Hub, commit_of

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARY = SPECIALS + [f"w{i}" for i in range(500)]
counter = itertools.count()

CARD = """---
license: mit
configs:
- config_name: 1.0.0
  data_files: &both
  - split: train
    path:
    - z/first one.csv
    - a/*.csv
  - {split: "held_out", path: 'b/**/part-[0-9].csv'}
- config_name: same
  data_files: *both
- &base
  config_name: folder
  default: true
  data_dir: c
- <<: *base
  config_name: merged
  default: false
  data_files: "x_train.csv"
---
# Not YAML: [
"""


def data_file(path):
    rows = [{"text": f"w{next(counter)}", "label": label} for label in "ab"]
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), stream := io.BytesIO())
        return stream.getvalue()
    if ".json" in path:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    else:
        text = "text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in rows)
    text = text.replace(",", "\t") if ".tsv" in path else text
    return gzip.compress(text.encode()) if path.endswith(".gz") else text


def files(*paths, **others):
    return {path: data_file(path) for path in paths} | others


LAYOUTS = {
    "shards": files(
        *(f"data/train-0000{i}-of-00003-ab12.parquet" for i in range(3)),
        "data/test_hard-00000-of-00001.parquet",
        "old/train.parquet",
    ),
    "folders": files(
        "train/b.jsonl",
        "train/a/c.jsonl",
        "my_training/d.jsonl.gz",
        "x/dev-1/e.jsonl",
        "test.jsonl",
    ),
    "names": files(
        *("train_10.tsv", "train_2.tsv", "a/my-train.tsv", "valid.tsv", "eval.tsv", "latest.tsv"),
        *(".old/train.tsv", "__pycache__/train.tsv"),
    ),
    "all": files("b.csv", "données & co #1.csv", "sub/a.csv", LICENSE="MIT", **{"config.json": ""}),
    "card": files(
        *("z/first one.csv", "a/2.csv", "a/1.csv", "a/deep/3.csv", "b/part-1.csv"),
        *("b/x/part-2.csv", "b/x/part-33.csv", "c/x_train.csv", "c/test.csv"),
        **{"README.md": CARD},
    ),
}
OLD = files("train.csv", "dev.csv")
CASES = [
    *([f"me/{name}", None, None] for name in LAYOUTS),
    *(["me/card", config, None] for config in ["1.0.0", "same", "merged"]),
    ["me/shards", None, "v1"],
    ["me/gated", None, None],
]


@pytest.fixture(scope="module")
def hub():
    with Hub() as mock:
        for name, layout in LAYOUTS.items():
            mock.add(f"me/{name}", layout)
        mock.add("me/shards", OLD, "v1")
        mock.add("me/gated", files("train.parquet"))
        mock.gated.add("me/gated")
        yield mock


@pytest.fixture
def tokenize(hub, tmp_path):
    """Returns the texts of a data set's split, or for an exit status other than 0 the message."""
    model = tmp_path / "model"
    model.mkdir()
    (model / "vocab.txt").write_text("\n".join(VOCABULARY))
    (model / "config.json").write_text('{"model_type": "bert"}')

    def run(name, *flags, status=0, home=tmp_path, **variables):
        command = [BUILD / "train", "tokenize", "--json", "--config_name", model]
        done = subprocess.run(
            [*command, "--dataset_name", name, *flags],
            env=hub.environment(home) | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        run.notes = done.stderr
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        return done.stderr if status else [VOCABULARY[row["input_ids"][1]] for row in rows]

    return run


def load_with_python(hub, home, cases):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("hub_client.py")],
        input=json.dumps(cases),
        env=hub.environment(home) | {"HF_TOKEN": TOKEN},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def downloads(hub):
    """The data files that have been sent since this was last called."""
    sent = [r for r in hub.requests if r.startswith("GET") and not r.startswith("GET /api/")]
    hub.requests.clear()
    return [request for request in sent if "README" not in request]


def texts_of(*contents):
    tables = [pq.read_table(io.BytesIO(content)) for content in contents]
    return [text for table in tables for text in table["text"].to_pylist()]


def test_the_rows_are_load_datasets_and_the_cache_is_shared(hub, tokenize, tmp_path):
    pytest.importorskip("datasets")
    shared = tmp_path / "shared"
    assert tokenize("me/card", "--dataset_config", "1.0.0", home=shared)
    ours = downloads(hub)
    expected = load_with_python(hub, shared, CASES)
    assert len(ours) == 3
    assert not set(ours) & set(downloads(hub))

    for home in [shared, tmp_path / "fresh"]:
        for (name, config, revision), splits in zip(CASES, expected, strict=True):
            flags = ["--dataset_config", str(config), "--dataset_revision", str(revision)]
            for split, texts in splits.items():
                choice = ["--do_train", "--train_split_name", split]
                assert tokenize(name, *flags, *choice, home=home, HF_TOKEN=TOKEN) == texts, name
            listed = tokenize(name, *flags, "--train_split_name", "none", status=2, home=home)
            assert sorted(listed.split(", only ")[-1].strip().split(", ")) == sorted(splits)
        assert bool(downloads(hub)) == (home != shared)


def test_huggingface_hub_reads_our_list_of_files(tokenize, tmp_path):
    from huggingface_hub import get_cached_repo_tree

    tokenize("me/shards")
    cache = tmp_path / "huggingface/hub"
    listed = get_cached_repo_tree("me/shards", repo_type="dataset", cache_dir=cache)
    assert {f.path: f.size for f in listed} == {p: len(c) for p, c in LAYOUTS["shards"].items()}


def test_a_clone_is_read_as_the_hub_is(tokenize, tmp_path):
    for path, content in LAYOUTS["card"].items():
        (tmp_path / "clone" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clone" / path).write_text(content)
    flags = ["--dataset_config_name", "same", "--train_split_name", "held_out+train"]
    assert len(tokenize("me/card", *flags)) == 10
    assert tokenize(tmp_path / "clone", *flags) == tokenize("me/card", *flags)


def test_a_saved_dictionary_is_its_shards_without_the_results_of_map(tokenize, tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"text": ["w1", "w2", "w3"], "label": ["a", "b", "a"]})
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)
    assert list((tmp_path / "saved/train").glob("cache-*.arrow"))
    assert tokenize(tmp_path / "saved") == ["w1", "w2", "w3"]


def test_only_the_splits_in_use_are_downloaded_and_only_once(hub, tokenize):
    downloads(hub)
    assert "lacks revision main" in tokenize("me/names", status=2, HF_HUB_OFFLINE="1")
    texts = tokenize("me/names", "--do_train")
    assert len(downloads(hub)) == 3
    assert tokenize("me/names", "--do_train") == texts
    assert tokenize("me/names", "--do_train", HF_HUB_OFFLINE="1") == texts
    assert "lacks valid.tsv" in tokenize("me/names", status=2, HF_DATASETS_OFFLINE="1")
    assert not hub.requests


def test_offline_without_the_list_a_missing_shard_is_refused(tokenize, tmp_path):
    texts = tokenize("me/shards")
    next(tmp_path.glob("**/trees/*.json")).unlink()  # load_dataset leaves no such file.
    assert tokenize("me/shards", HF_HUB_OFFLINE="1") == texts
    assert "those of its files that the cache has (3)" in tokenize.notes
    next(tmp_path.glob("**/data/train-00002-*")).unlink()
    assert "only some of the shards" in tokenize("me/shards", status=2, HF_HUB_OFFLINE="1")
    assert tokenize("me/shards") == texts


def test_a_branch_stays_at_its_commit(hub, tokenize):
    hub.add("me/moving", files("train.csv"))
    before = tokenize("me/moving")
    hub.add("me/moving", files("train.csv"))
    assert tokenize("me/moving") == before
    newest = commit_of(hub.repositories["datasets", "me/moving"]["main"])
    assert tokenize("me/moving", "--dataset_revision", newest) != before


def test_scripts_and_packed_files_come_through_the_conversion(hub, tokenize):
    paths = ["en/train-part0/0000.parquet", "en/train-part1/0000.parquet"]
    paths += ["en/partial-test/0000.parquet", "fr/script-train-00000-of-00001.parquet"]
    converted = files(*paths)
    hub.add("me/script", {"script.py": "raise SystemExit"}, old_name="script")
    hub.add("me/script", {"script.py": ""}, "v1")
    assert "conversion to Parquet is needed" in tokenize("script", status=2)
    hub.add("me/script", converted, CONVERSION)
    assert "one of: en, fr" in tokenize("script", status=2)
    assert "only the latest" in tokenize("script", "--dataset_revision", "v1", status=2)
    contents = list(converted.values())
    assert tokenize("script", "--dataset_config", "en") == texts_of(*contents[:2])
    assert tokenize("script", "--dataset_config", "fr") == texts_of(contents[3])
    tokenize("script", "--dataset_config", "en", "--train_split_name", "test")
    assert "converted only the start of the split test" in tokenize.notes

    hub.add("me/packed", {"train.jsonl.zst": "x"})
    hub.add("me/packed", {"default/train/0000.parquet": contents[0]}, CONVERSION)
    assert tokenize("me/packed") == texts_of(contents[0])


def test_a_cards_settings_apply_or_get_a_warning(hub, tokenize):
    card = "---\nconfigs:\n- {config_name: a, names: [label, text], sep: ';', nrows: 1}\n---\n"
    hub.add("me/bare", {"README.md": card, "train.csv": "w1;w2\nw3;w4\n"})
    assert tokenize("me/bare") == ["w2", "w4"]
    assert tokenize.notes.count("which is not applied") == 1
    assert 'sets nrows to "1"' in tokenize.notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("me/absent", "the hub denies access"),
        ("me/gated", "the data set is gated"),
        ("./me/shards", "there is no such folder"),
        ("me/shards --dataset_revision v9", "check dataset_revision"),
        ("me/card --dataset_config other", "one of: 1.0.0, same, folder, merged"),
        ("me/shards --train_split_name train[:10%]", "use max_train_samples"),
        ("me/shards --do_train --do_eval", "has no validation split, only test_hard, train"),
        ("me/all --do_predict", 'test_split_name: it has no split "test", only train'),
        ("glue --task_name rte --dataset_config mrpc", "disagree"),
    ],
)
def test_mistakes_are_named(tokenize, arguments, message):
    assert message in tokenize(*arguments.split(), status=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"../../outside.csv": ""}, "without a valid name"),
        ({"cat.png": ""}, "has no files of Parquet"),
        ({"README.md": "---\na: 1\nconfigs: [\n---\n"}, "README.md:4: its YAML is not valid"),
        ({"README.md": f"---\na: {'[' * 100000}\n---\n"}, "nested more than 100 deep"),
        ({"README.md": "---\nconfigs:\n- data_files: a\n---\n"}, "needs a config_name"),
        ({"README.md": "---\nconfigs: [{config_name: a, data_files: b}]\n---\n"}, "is not there"),
    ],
)
def test_a_bad_data_set_is_refused(hub, tokenize, content, message):
    hub.add("me/bad", content)
    assert message in tokenize("me/bad", status=2)
