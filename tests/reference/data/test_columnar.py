"""The Parquet and Arrow readers against pyarrow, on seeded random tables. The tests of other
writers are skipped unless those are installed. COLUMNAR_TABLES sets the number of tables, and
COLUMNAR_FOLDER names a folder of further Parquet files to compare."""

import datetime
import decimal
import json
import os
import random
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import run

TABLES = int(os.environ.get("COLUMNAR_TABLES", "12"))
WORDS = ["the", "film", "café", "日本語", "", "two\nlines", '"', "\0", "a" * 40]
SCALARS = {
    pa.string(): lambda rng: " ".join(rng.choices(WORDS, k=rng.randint(0, 5))),
    pa.large_string(): lambda rng: rng.choice(WORDS),
    pa.bool_(): lambda rng: rng.random() < 0.5,
    pa.int8(): lambda rng: rng.randint(-128, 127),
    pa.int32(): lambda rng: rng.randint(-(2**31), 2**31 - 1) >> rng.choice([0, 20]),
    pa.uint32(): lambda rng: rng.getrandbits(32),
    pa.int64(): lambda rng: rng.randint(-(2**63), 2**63 - 1),
    pa.uint64(): lambda rng: rng.getrandbits(64),
    pa.float32(): lambda rng: rng.gauss(0, 10),
    pa.float64(): lambda rng: rng.choice([1.0, rng.random() * 10.0 ** rng.randint(-30, 30)]),
    pa.decimal128(12, 3): lambda rng: decimal.Decimal(rng.randint(-(10**9), 10**9)) / 1000,
    pa.date32(): lambda rng: datetime.date.fromordinal(rng.randint(700000, 750000)),
    pa.timestamp("us"): lambda rng: rng.randint(-(10**15), 10**15),
}


def random_type(rng, depth=0):
    kind = rng.random() if depth < 3 else 1
    if kind < 0.25:
        return rng.choice([pa.list_, pa.large_list])(random_type(rng, depth + 1))
    if kind < 0.4:
        return pa.struct({f"f{i}": random_type(rng, depth + 1) for i in range(rng.randint(1, 3))})
    return rng.choice(list(SCALARS))


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if kind in SCALARS:
        return SCALARS[kind](rng)
    return [random_value(rng, kind.value_type, nulls) for _ in range(rng.randint(0, 4))]


def random_table(rng):
    rows = rng.choice([1, 9, 300])
    columns = {}
    for i in range(6):
        kind, nulls = random_type(rng), rng.choice([0, 0.2, 0.9])
        columns[f"c{i}"] = pa.array([random_value(rng, kind, nulls) for _ in range(rows)], kind)
    return pa.table(columns)


def plain(value):
    """The value as JSON would give it back."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, datetime.date):
        return str(value)
    return value.decode() if isinstance(value, bytes) else value


def check(tables):
    lines = run("tests/reference/data/table_as_json", *tables).rstrip("\n").split("\n")
    for (path, table), line in zip(tables.items(), lines, strict=True):
        assert json.loads(line) == {"rows": plain(table.to_pylist())}, path


def write_parquet(rng, table, path):
    choices = {
        "string": ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"],
        "int32": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
        "int64": ["DELTA_BINARY_PACKED"],
        "uint64": ["DELTA_BINARY_PACKED"],
        "double": ["BYTE_STREAM_SPLIT"],
        "bool": ["RLE"],
    }
    encodings = {f.name: rng.choice(choices.get(str(f.type), ["PLAIN"])) for f in table.schema}
    use_dictionary = rng.random() < 0.5
    pq.write_table(
        table,
        path,
        compression=rng.choice(["none", "snappy", "gzip", "zstd", "lz4"]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=use_dictionary,
        column_encoding=None if use_dictionary else encodings,
        dictionary_pagesize_limit=rng.choice([100, 10**6]),
        data_page_size=rng.choice([50, 10**6]),
        write_batch_size=rng.choice([7, 1024]),
        row_group_size=rng.choice([100, 10**6]),
        write_page_checksum=rng.random() < 0.5,
        store_decimal_as_integer=rng.random() < 0.5,
    )
    return table


def write_arrow(rng, table, path):
    options = pa.ipc.IpcWriteOptions(compression=rng.choice([None, "lz4", "zstd"]))
    new_writer = rng.choice([pa.ipc.new_stream, pa.ipc.new_file])
    with new_writer(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=rng.choice([7, 1000]))
    return table


def write_with_pandas(rng, table, path):
    frame = table.to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype)
    frame["category"] = rng.choices(WORDS, k=len(frame))
    frame.astype({"category": "category"}).to_parquet(path)
    return pq.read_table(path)


def write_with_polars(rng, table, path):
    frame = pytest.importorskip("polars").from_arrow(table)
    if rng.random() < 0.5:
        frame.write_ipc(path, compression=rng.choice(["uncompressed", "lz4", "zstd"]))
        return pa.ipc.open_file(path).read_all()
    frame.write_parquet(path, compression=rng.choice(["snappy", "gzip", "zstd", "lz4"]))
    return pq.read_table(path)


def write_with_duckdb(rng, table, path):
    connection = pytest.importorskip("duckdb").connect()
    ids = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(len(table))]
    table = table.append_column("id", [ids])
    connection.register("source", table)
    codec, version = rng.choice(["snappy", "gzip", "zstd", "lz4"]), rng.choice(["V1", "V2"])
    connection.execute(
        f"COPY (SELECT * REPLACE (id::UUID AS id) FROM source) TO '{path}' "
        f"(FORMAT parquet, COMPRESSION {codec}, PARQUET_VERSION {version})"
    )
    return table  # pyarrow refuses some of DuckDB's deltas as too wide.


def write_with_datasets(rng, table, path):
    dataset = pytest.importorskip("datasets").Dataset(table)
    if rng.random() < 0.5:
        dataset.save_to_disk(path, num_shards=min(len(table), 3))
    else:
        dataset.to_parquet(path)
    return table


@pytest.mark.parametrize(
    "write",
    [
        write_parquet,
        write_arrow,
        write_with_pandas,
        write_with_polars,
        write_with_duckdb,
        write_with_datasets,
    ],
)
def test_values_equal_pyarrows(tmp_path, write):
    rng = random.Random(write.__name__)
    paths = [tmp_path / str(i) for i in range(TABLES)]
    check({path: write(rng, random_table(rng), path) for path in paths})


def words(rng):
    return " ".join(f"w{rng.randrange(50)}" for _ in range(rng.randint(3, 9)))


def question(rng):
    context = words(rng)
    answers = context.split()[: rng.randint(0, 1)]
    answer = {"text": answers, "answer_start": [0] * len(answers)}
    return {"question": words(rng), "context": context, "answers": answer}


def tagged(rng):
    tokens = words(rng).split()
    return {"tokens": tokens, "ner_tags": rng.choices(["O", "B-X", "I-X"], k=len(tokens))}


ROW_MAKERS = {
    "bert qa": question,
    "t5 qa": question,
    "bert classification": lambda rng: {"text": words(rng), "label": rng.choice([0, 1, None])},
    "bert token_classification": tagged,
    "bert reranking": lambda rng: {
        "query": words(rng),
        "positive": [words(rng)],
        "negative": [words(rng), words(rng)],
    },
    "bert embedding": lambda rng: {
        "sentence1": words(rng),
        "sentence2": words(rng),
        "score": rng.random(),
    },
    "t5 seq2seq": lambda rng: {"source": words(rng), "target": words(rng)},
    "bert mlm": lambda rng: {"text": words(rng)},
    "t5 span_corruption": lambda rng: {"text": words(rng)},
}


@pytest.mark.parametrize("case", ROW_MAKERS)
def test_every_task_gets_the_tokens_of_the_json_lines_twin(tmp_path, case):
    family, task = case.split()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(50))]
    tokens += [f"<extra_id_{i}>" for i in reversed(range(100))]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "[SEP]"}')
    config = {"model_type": family, "vocab_size": len(tokens), "eos_token_id": 3}
    (tmp_path / "config.json").write_text(json.dumps(config))

    rng = random.Random(case)
    rows = [ROW_MAKERS[case](rng) for _ in range(90)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = pa.Table.from_pylist(rows)
    pq.write_table(table[:50], tmp_path / "part-1.parquet", row_group_size=20)
    write_arrow(rng, table[50:], tmp_path / "part-2.arrow")
    command = ["train", "tokenize", "--json", "--task", task, "--config_name", tmp_path]
    command += ["--token_cache_dir", tmp_path / "tokens", "--train_file"]
    twin = run(*command, tmp_path / "rows.jsonl")
    assert "input_ids" in twin
    assert run(*command, tmp_path / "part-*") == twin


def test_files_from_elsewhere():
    if "COLUMNAR_FOLDER" not in os.environ:
        pytest.skip("COLUMNAR_FOLDER is not set")
    paths = sorted(Path(os.environ["COLUMNAR_FOLDER"]).glob("*.parquet"))
    assert paths
    check({path: pq.read_table(path) for path in paths})
