"""The CSV and TSV readers against pandas and Python's csv module, on seeded messy files."""

import csv
import io
import json
import os
import random

import pandas
import pytest
from conftest import run

FILES = int(os.environ.get("READER_FILES", "100"))
HEADER = ["id", "text", "label"]
WORDS = ["the", "film", "was", "good", "bad", "café", "naïve", "5€", "it’s", "1,000", "so,", "a;b"]
QUOTED = ['"fine"', '15"', '"Bad', '""', "a|b"]


def make_rows(rng, words):
    texts = (" ".join(rng.choices(words, k=rng.randint(0, 7))) for _ in range(rng.randint(1, 30)))
    return [[str(i), text, rng.choice(["pos", "neg", ""])] for i, text in enumerate(texts)]


def write_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(tmp_path, contents, suffix, encoding="", column_names=""):
    paths = [tmp_path / f"{i}{suffix}" for i in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    output = run("tests/reference/data/rows", encoding, column_names, *paths)
    lines = output.rstrip("\n").split("\n")
    assert len(lines) == len(contents)
    return [json.loads(line) for line in lines]


def read_with_pandas(content, **options):
    frame = pandas.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False, **options)
    return frame.to_numpy().tolist()


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("delimiter", [",", "\t", ";", "|"])
def test_valid_files_are_read_as_pandas_reads_them(tmp_path, delimiter, has_header):
    rng = random.Random(1)
    contents, expected = [], []
    for _ in range(FILES):
        rows = make_rows(rng, WORDS * 3 + QUOTED + ["two\nlines", "web\r\nform"])
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        text = write_csv(
            [HEADER] * has_header + rows,
            delimiter=delimiter,
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        contents.append(text.encode(encoding))
        names = None if has_header else HEADER
        assert read_with_pandas(contents[-1], sep=delimiter, encoding=encoding, names=names) == rows
        expected.append(rows)
    suffix = ".tsv" if delimiter == "\t" else ".csv"
    results = read(tmp_path, contents, suffix, column_names="" if has_header else ",".join(HEADER))
    for content, rows, result in zip(contents, expected, results, strict=True):
        assert (result.get("error"), result["rows"]) == (None, rows), content
        # Only a cell with both a line break and the delimiter can look like several rows.
        if not any("\n" in text and delimiter in text for _, text, _ in rows):
            assert all("Windows-1252" in warning for warning in result["warnings"]), content


def join_carelessly(rng, delimiter, words):
    """Joins the cells without escaping anything, as a hasty script does."""
    rows = make_rows(rng, words)
    return rows, "".join(delimiter.join(row) + "\n" for row in [HEADER, *rows])


def test_careless_csv_matches_pandas_and_loses_no_row_in_silence(tmp_path):
    rng = random.Random(2)
    words = [word for word in WORDS if "," not in word] * 4 + QUOTED
    files = [join_carelessly(rng, ",", words) for _ in range(5 * FILES)]
    results = read(tmp_path, [text.encode() for _, text in files], ".csv")
    accepted = 0
    for (rows, text), result in zip(files, results, strict=True):
        by_csv = list(csv.reader(io.StringIO(text)))[1:]
        if "error" in result:
            assert "a quote opens" in result["error"], text
            assert [len(row) for row in by_csv] != [3] * len(rows), text
            continue
        accepted += 1
        assert result["rows"] == by_csv == read_with_pandas(text.encode()), text
        if len(by_csv) != len(rows):
            assert any("rows of their own" in warning for warning in result["warnings"]), text
    assert accepted > 2 * FILES


def test_careless_tsv_keeps_every_row(tmp_path):
    rng = random.Random(3)
    files = [join_carelessly(rng, "\t", WORDS * 2 + QUOTED) for _ in range(5 * FILES)]
    results = read(tmp_path, [text.encode() for _, text in files], ".tsv")
    for (rows, text), result in zip(files, results, strict=True):
        assert "error" not in result and len(result["rows"]) == len(rows), text
        if result["rows"] != rows:  # then its quotes happen to be valid quoting
            assert (
                result["rows"]
                == list(csv.reader(io.StringIO(text), delimiter="\t", strict=True))[1:]
            )


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1251", "привет"),
        ("koi8_r", "привет"),
        ("gbk", "电影很好"),
        ("big5", "電影很好"),
        ("shift_jis", "日本の映画\\"),
        ("euc_kr", "좋은영화"),
        ("cp1255", "שלום"),
        ("mac_roman", "café"),
        ("latin_1", "café"),
        ("utf_16_be", "привет"),
        ("utf_32", "привет😀"),
    ],
)
def test_a_named_encoding_is_read_as_python_reads_it(tmp_path, encoding, word):
    rng = random.Random(4)
    rows = [[str(i), "a" * rng.randint(0, 3) + word * rng.randint(1, 9), word] for i in range(5000)]
    content = write_csv([HEADER, *rows]).rstrip().encode(encoding)
    assert read(tmp_path, [content], ".csv", encoding) == [{"rows": rows, "warnings": []}]
