"""Our examples against those of Hugging Face's scripts, and our scores against the usual ones."""

import csv
import functools
import gzip
import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
from conftest import BUILD, ROOT
from huggingface_hub import snapshot_download
from rouge_score.rouge_scorer import RougeScorer
from scipy import special, stats
from sklearn import metrics
from transformers import AutoTokenizer
from transformers.data.metrics import squad_metrics

DATA = Path(os.environ.get("BALLAST_DATA", ROOT.parent / "shared/data"))

BERT = "google-bert/bert-base-uncased"
DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
T5 = "google-t5/t5-small"

# Model-written, as are the samples drawn from them.
TEXT = """the a an The harbour lighthouse keeper's ferry, (1911) tide-table U.S. 3.5% "quoted"
naïve Café Straße ΟΔΟΣ İzmir 灯台 a² l\u2019île — rope; gulls. uncharacteristically 🙂"""
WORDS = TEXT.split()


@functools.cache
def folder_of(model):
    files = ["config.json", "token*.json", "special_tokens_map.json"]
    return Path(snapshot_download(model, allow_patterns=files))


@functools.cache
def tokenizer_of(model):
    return AutoTokenizer.from_pretrained(folder_of(model))


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"{DATA / name} is not there; set BALLAST_DATA")
    return DATA / name


def run(program, *arguments):
    command = [BUILD / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.splitlines()


def save(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def load(name):
    return json.loads(Path(name).read_text())


def config(model, **options):
    base = {"config_name": str(folder_of(model)), "token_cache_dir": "tokens"}
    return save("config.json", base | options)


def examples(model, path, **options):
    lines = run("train", "tokenize", config(model, train_file=str(path), **options), "--json")
    return [json.loads(line) for line in lines]


def scores(model, path, outputs, **options):
    arguments = save("outputs.json", outputs), config(model, validation_file=path, **options)
    return json.loads(run("tests/reference/data/score_outputs", *arguments)[0])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sentence(draw, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def drawn_questions(count=150):
    draw = random.Random(1)
    questions = []
    for number in range(count):
        before, answer = sentence(draw, 60) + "  ", sentence(draw, 3)
        answers = [{"text": text, "answer_start": len(before)} for text in (answer, answer[:4])]
        questions.append(
            {
                "id": f"q{number}",
                "question": " " * (number % 2) + sentence(draw, 3),
                "context": f"{before}{answer}\r\n{sentence(draw, 30)}",
                "answers": answers if number % 3 else [],
            }
        )
    return questions


def squad_questions(path):
    with gzip.open(path, "rb") as file:
        paragraphs = [p for article in json.load(file)["data"] for p in article["paragraphs"]]
    return [qa | {"context": p["context"]} for p in paragraphs for qa in p["qas"]]


def run_qa_windows(model, questions, length, stride):
    old = os.environ.get("BALLAST_OLD_TOKENIZERS")
    if not old:
        pytest.skip("BALLAST_OLD_TOKENIZERS does not name a folder with tokenizers 0.22.2")
    script = Path(__file__).with_name("qa_windows.py")
    done = subprocess.run(
        [sys.executable, script, folder_of(model) / "tokenizer.json", str(length), str(stride)],
        input=json.dumps(questions).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": old},
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def check_windows(model, path, questions, length=384, stride=128):
    theirs = run_qa_windows(model, questions, length, stride)
    ours = examples(model, path, max_seq_length=length, doc_stride=stride)
    for our, their in zip(ours, theirs, strict=True):
        assert our == {key: their[key] for key in our}
        assert ("token_type_ids" in our) == (model == BERT) and "start" in our
    return len(ours), sum(len(window["input_ids"]) for window in ours)


@pytest.mark.parametrize("model", [BERT, DISTILBERT, ROBERTA, XLMR])
@pytest.mark.parametrize(("length", "stride"), [(64, 16), (48, 0)])
def test_windows_equal_run_qas(model, length, stride):
    questions = drawn_questions()
    check_windows(model, save("q.json", questions), questions, length, stride)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("dev-v1.1", (10_784, 1_897_568)), ("xquad.zh", (1_337, 326_252))],
)
def test_windows_of_squad_equal_run_qas(name, counts):
    path = shared(f"squad/{name}.json.gz")
    assert check_windows(BERT, path, squad_questions(path)) == counts


def check_text_to_text(ours, sources, targets, lengths):
    for key, texts, length in zip(
        ("input_ids", "labels"), (sources, targets), lengths, strict=True
    ):
        theirs = tokenizer_of(T5)(texts, max_length=length, truncation=True)["input_ids"]
        assert [example[key] for example in ours] == theirs


def test_t5_questions_equal_run_seq2seq_qas():
    questions = drawn_questions()
    ours = examples(T5, save("q.json", questions), max_seq_length=128, max_answer_length=8)
    sources = [f"question: {q['question'].lstrip()} context: {q['context']}" for q in questions]
    targets = [q["answers"][0]["text"] if q["answers"] else "" for q in questions]
    check_text_to_text(ours, sources, targets, (128, 8))


def save_table(name, columns):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if name.endswith("tsv") else ",")
        writer.writerows([columns, *zip(*columns.values(), strict=True)])
    return name


def drawn_texts(seed, count=200):
    draw = random.Random(seed)
    return [sentence(draw, 16) for _ in range(count)]


def test_pairs_equal_run_summarizations():
    sources, targets = drawn_texts(1), drawn_texts(2)
    path = save_table("t.csv", {"document": sources, "summary": targets})
    ours = examples(T5, path, source_prefix="sum: ", max_source_length=32, max_target_length=16)
    check_text_to_text(ours, ["sum: " + source for source in sources], targets, (32, 16))


@pytest.mark.parametrize("model", [BERT, ROBERTA])
@pytest.mark.parametrize("length", [32, 33])
def test_text_pairs_equal_run_glues(model, length):
    first, second = drawn_texts(1), drawn_texts(2)
    labels = random.Random(3).choices(["neutral", "entailment", "contradiction"], k=len(first))
    path = save_table("t.tsv", {"sentence1": first, "sentence2": second, "label": labels})
    ours = examples(model, path, max_seq_length=length)
    theirs = tokenizer_of(model)(first, second, max_length=length, truncation=True)
    for key in theirs.keys() - {"attention_mask"}:
        assert [example[key] for example in ours] == theirs[key]
    assert [sorted(set(labels))[example["labels"]] for example in ours] == labels


def test_sst2_equals_run_glues():
    path = shared("sst2/dev.tsv.gz")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        labels, texts = zip(*(line.split("\t") for line in list(file)[1:]), strict=True)
    ours = examples(BERT, path)
    assert [example["input_ids"] for example in ours] == tokenizer_of(BERT)(texts)["input_ids"]
    assert [str(example["labels"]) for example in ours] == list(labels)


def blocks_of(model, lines, length):
    ids = list(itertools.chain(*tokenizer_of(model)(lines, verbose=False)["input_ids"]))
    return [ids[at : at + length] for at in range(0, len(ids), length)]


@pytest.fixture(params=["drawn", "wikitext"])
def corpus(request):
    """A corpus's path, and its lines that are not blank."""
    if request.param == "drawn":
        Path("corpus.txt").write_text("\n".join(drawn_texts(1)), encoding="utf-8")
        return "corpus.txt", drawn_texts(1)
    path = shared("text/wikitext-2-valid.txt.gz")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return path, [line.rstrip("\n") for line in file if line.strip()]


@pytest.mark.parametrize("model", [BERT, ROBERTA])
def test_masked_blocks_hide_run_mlms(model, corpus):
    path, lines = corpus
    ours = examples(model, path)
    restored = [
        [
            token if label < 0 else label
            for token, label in zip(e["input_ids"], e["labels"], strict=True)
        ]
        for e in ours
    ]
    assert restored == blocks_of(model, lines, 512)
    assert ours[0]["input_ids"].count(tokenizer_of(model).mask_token_id) > 40


def uncorrupted(example, sentinels):
    spans = {}
    for token in example["labels"][:-1]:
        if token in sentinels:
            span = spans[token] = []
        else:
            span.append(token)
    assert list(spans) == sentinels[: len(spans)]
    return [token for kept in example["input_ids"][:-1] for token in spans.get(kept, [kept])]


def test_corrupted_blocks_hide_run_t5_mlms(corpus):
    path, lines = corpus
    ours = examples(T5, path)
    sentinels = tokenizer_of(T5).convert_tokens_to_ids([f"<extra_id_{i}>" for i in range(100)])
    assert [uncorrupted(example, sentinels) for example in ours] == blocks_of(T5, lines, 568)
    assert {(len(e["input_ids"]), len(e["labels"])) for e in ours[:-1]} == {(512, 114)}


def official_scores(questions, predictions):
    """The figures of SQuAD 2.0's script, and its exact match and F1 for each question."""
    golds = [SimpleNamespace(qas_id=q["id"], answers=q["answers"]) for q in questions]
    raw = squad_metrics.get_raw_scores(golds, predictions)
    return squad_metrics.squad_evaluate(golds, predictions), raw


def check_official(ours, theirs, measured):
    assert measured("score", abs(ours["exact_match"] - theirs["exact"])) <= 1e-9
    if "NoAns_total" not in theirs:  # SQuAD 1.1's script has none of the further figures
        assert set(ours) == {"exact_match", "f1", "total"}
        theirs = {key: theirs[key] for key in ("f1", "total")}
    for key in theirs:
        if not key.startswith("best"):
            assert measured("score", abs(ours[key] - theirs[key])) <= 1e-9, key


@pytest.mark.parametrize("source", ["drawn", "dev-v1.1", "dev-v2.0"])
def test_score_equals_the_official_metric(source, measured):
    if source == "drawn":
        questions = drawn_questions(2000)
        path = save("q.json", questions)
    else:
        path = shared(f"squad/{source}.json.gz")
        questions = squad_questions(path)
    draw, predictions = random.Random(2), {}
    for question in questions:
        answer = (question["answers"] or [{"text": "", "answer_start": 9}])[0]
        start = answer["answer_start"] - draw.choice([0, 0, 4])
        text = question["context"][start : start + len(answer["text"]) + draw.choice([0, 0, 6])]
        predictions[question["id"]] = draw.choice([str, str.upper, str.title])(text)
    ours = json.loads(b"".join(run("train", "score", path, save("p.json", predictions))))
    check_official(ours, official_scores(questions, predictions)[0], measured)
    assert 20 < ours["exact_match"] < ours["f1"] < 90


def best_spans(context, windows, most=20, longest=30):
    """A question's (text, start logit, end logit) as run_qa ranks them; "" is no answer."""
    spans = []
    for window in windows:
        logits, first, offsets = window["logits"], window["first"], window["offsets"]
        starts, ends = (np.argsort(column)[::-1][:most] for column in logits.T)
        for start, end in itertools.product(starts, ends):
            if first <= start <= end < min(first + len(offsets), start + longest):
                text = context[offsets[start - first][0] : offsets[end - first][1]]
                spans.append((text, logits[start, 0], logits[end, 1]))
    null = ("", *min((window["logits"][0] for window in windows), key=sum))
    best = sorted([*spans, null], key=lambda span: -(span[1] + span[2]))[:most]
    return best if null in best else [*best, null]


def test_spans_are_chosen_as_run_qa_chooses_them(measured):
    questions = drawn_questions()
    windows = run_qa_windows(BERT, questions, 64, 16)
    draw = np.random.default_rng(1)
    for window in windows:
        window["logits"] = draw.normal(size=(len(window["input_ids"]), 2)).astype(np.float32)
        window["logits"][[window["start"], window["end"]], [0, 1]] += 2.5
    outputs = [window["logits"].ravel().tolist() for window in windows]
    options = {"max_seq_length": 64, "doc_stride": 16, "null_score_diff_threshold": -0.5}
    ours = scores(BERT, save("q.json", questions), outputs, **options)

    shortlists = load("eval_nbest_predictions.json")
    attempts, odds = {}, {}
    for question in questions:
        name = question["id"]
        best = best_spans(question["context"], [w for w in windows if w["id"] == name])
        logits = np.float32([(s["start_logit"], s["end_logit"]) for s in shortlists[name]])
        assert [(s["text"], *row) for s, row in zip(shortlists[name], logits, strict=True)] == best
        chances = special.softmax([start + end for _, start, end in best])
        assert [s["probability"] for s in shortlists[name]] == pytest.approx(chances, abs=1e-6)
        attempts[name], start, end = next(span for span in best if span[0])
        odds[name] = float(next(s[1] + s[2] for s in best if not s[0]) - start - end)
    predictions = {name: "" if odds[name] > -0.5 else attempts[name] for name in odds}
    assert load("eval_null_odds.json") == odds
    assert load("eval_predictions.json") == predictions
    check_official(ours, official_scores(questions, predictions)[0], measured)

    swept, answerable = {}, {q["id"]: bool(q["answers"]) for q in questions}
    raw = official_scores(questions, attempts)[1]
    squad_metrics.find_all_best_thresh(swept, attempts, *raw, odds, answerable)
    assert {key: ours[key] for key in swept} == pytest.approx(swept, abs=1e-9)


def test_generated_text_is_scored_as_the_scripts_do():
    targets = drawn_texts(1)
    outputs = tokenizer_of(T5)(drawn_texts(2)[:150] + targets[150:])["input_ids"]
    ours = scores(T5, save_table("t.csv", {"source": targets, "target": targets}), outputs)
    texts = [
        text.strip() for text in tokenizer_of(T5).batch_decode(outputs, skip_special_tokens=True)
    ]
    assert list(load("eval_predictions.json").values()) == texts
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    theirs = [scorer.score(target, text) for target, text in zip(targets, texts, strict=True)]
    for key in scorer.rouge_types:
        assert ours[key] == pytest.approx(
            100 * np.mean([s[key].fmeasure for s in theirs]), abs=1e-9
        )
    stripped = [[target.strip() for target in targets]]
    assert ours["bleu"] == pytest.approx(sacrebleu.corpus_bleu(texts, stripped).score, abs=1e-9)
    assert ours["chrf"] == pytest.approx(sacrebleu.corpus_chrf(texts, stripped).score, abs=1e-9)
    assert ours["gen_len"] == pytest.approx(np.mean([np.count_nonzero(ids) for ids in outputs]))


@pytest.mark.parametrize("classes", [2, 5])
def test_class_metrics_equal_scikit_learns(classes):
    draw = np.random.default_rng(1)
    labels = draw.integers(classes, size=200)
    logits = draw.normal(size=(200, classes)) + np.eye(classes)[labels]
    path = save_table("t.csv", {"text": drawn_texts(1), "label": labels})
    pair = labels, logits.argmax(axis=1)
    theirs = {
        "accuracy": metrics.accuracy_score(*pair),
        "f1": metrics.f1_score(*pair, average="binary" if classes == 2 else "macro"),
        "matthews_correlation": metrics.matthews_corrcoef(*pair),
    }
    ours = scores(BERT, path, logits.tolist())  # test_classification.py checks its other metrics
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-12)
    assert ours["combined_score"] == pytest.approx((theirs["accuracy"] + theirs["f1"]) / 2)


def test_correlations_equal_scipys():
    draw = np.random.default_rng(1)
    values = draw.integers(20, size=200) / 4
    guesses = values + draw.integers(-8, 8, size=200) / 4
    path = save_table("t.csv", {"text": drawn_texts(1), "score": values})
    theirs = {
        "mse": metrics.mean_squared_error(values, guesses),
        "pearson": stats.pearsonr(values, guesses)[0],
        "spearmanr": stats.spearmanr(values, guesses)[0],
    }
    theirs["combined_score"] = (theirs["pearson"] + theirs["spearmanr"]) / 2
    assert scores(BERT, path, guesses[:, None].tolist()) == pytest.approx(theirs, abs=1e-12)
