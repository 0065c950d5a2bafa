"""BLEU, chrF and ROUGE against sacrebleu and rouge_score, on model-written text."""

import itertools
import json
import random
import unicodedata

import pytest
import sacrebleu
from conftest import run
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
SCRIPTS = {
    "latin": "The ferries ferry sailed sailing Café naïve Straße İzmir tide-table keeper's U 1911",
    "cyrillic": "Паром снова опаздывает из-за тумана в гавани, маяк 1911 «прилив»",
    "greek": "ΟΔΟΣ φάρος λιμάνι ομίχλη πλοίο, άνεμος;",
    "arabic": "تأخرت العبّارة بسبب الضباب في الميناء، ٣٤",
    "hindi": "कोहरे के कारण नौका फिर देर से आई। २०",
    "chinese": "渡轮 因为 港口的雾 又晚点了。 灯台 フェリー が 遅れた GPU 🙂",
    "thai": "เรือข้ามฟาก ล่าช้า เพราะ หมอก",
}
SYMBOLS = [*".,.,-09aé&<>\"'()/$ \n\t\0\u00a0\u2003", "&amp;", "&quot;", "&lt;", "gt;", "<skipped>"]
STEMS = "hop tann fil agr sky play syzy b oy relat condit gener electr fall fizz conf d ow troubl"
SUFFIXES = """s sses ies ss ied eed ed ing y ational tional enci anci izer bli alli entli eli ousli
ization ation ator alism iveness fulness ousness aliti iviti biliti fulli logi icate ative alize
iciti ical ful ness al ance ence er ic able ible ant ement ment ent sion tion ion ou ism ate iti ous
ive ize e ll ly at iz"""


@pytest.fixture
def score(tmp_path):
    def score_corpora(corpora, tokenizer="ascii"):
        path = tmp_path / "corpora.json"
        path.write_text(json.dumps(corpora))
        return json.loads(run("tests/reference/data/score_texts", path, tokenizer))

    return score_corpora


def drawn_pairs(units, separator, count, longest=14):
    """Pairs of texts, of which the first is the second with some of its units replaced."""
    draw = random.Random(1)
    for _ in range(count):
        target = draw.choices(units, k=draw.randrange(longest))
        edits = [draw.choices(units, k=draw.randrange(3)) for _ in target]
        kept = [e if draw.random() < 0.3 else [u] for u, e in zip(target, edits, strict=True)]
        yield separator.join(itertools.chain(*kept)), separator.join(target)


def sacrebleu_scores(pairs):
    predictions, targets = ([text.strip() for text in side] for side in zip(*pairs, strict=True))
    return {
        "bleu": sacrebleu.corpus_bleu(predictions, [targets], force=True).score,
        "chrf": sacrebleu.corpus_chrf(predictions, [targets]).score,
    }


def rouge_scores(scorer, prediction, target):
    return {key: 100 * value.fmeasure for key, value in scorer.score(target, prediction).items()}


def assert_equal(ours, theirs, measured):
    for key, value in theirs.items():
        assert measured(key, abs(ours[key] - value)) < 1e-9, (key, ours, theirs)


@pytest.mark.parametrize("script", [*SCRIPTS, "symbols"])
def test_bleu_and_chrf_equal_sacrebleus(score, measured, script):
    if script == "symbols":
        pairs = list(drawn_pairs(SYMBOLS, "", 300, longest=30))
    else:
        pairs = list(drawn_pairs(SCRIPTS[script].split(), " ", 60))
    corpora = [pairs] + [[pair] for pair in pairs]
    for ours, corpus in zip(score(corpora), corpora, strict=True):
        assert_equal(ours, sacrebleu_scores(corpus), measured)


@pytest.mark.parametrize("script", SCRIPTS)
def test_rouge_equals_rouge_scores(score, measured, script):
    pairs = list(drawn_pairs([*SCRIPTS[script].split(), "\n", "\n"], " ", 100, longest=30))
    scorer = RougeScorer(ROUGES, use_stemmer=True)
    for ours, pair in zip(score([[pair] for pair in pairs]), pairs, strict=True):
        assert_equal(ours, rouge_scores(scorer, *pair), measured)


class UnicodeTokenizer:
    """The rule that the manual gives for rouge_tokenizer "unicode"."""

    def tokenize(self, text):
        words, is_open = [""], False
        for letter in text.lower():
            kind = unicodedata.category(letter)[0]
            alone = unicodedata.name(letter, "").startswith(("CJK", "HIRA", "KATA", "THAI"))
            if kind == "M" or (kind in "LN" and is_open and not alone):
                words[-1] += letter
            else:
                words.append(letter if kind in "LN" else "")
                is_open = kind in "LN" and not alone
        stem = PorterStemmer().stem
        return [stem(w) if w.isascii() and len(w) > 3 else w for w in words if w]


@pytest.mark.parametrize("script", SCRIPTS)
def test_unicode_rouge_equals_rouge_scores_on_the_same_words(score, measured, script):
    pairs = list(drawn_pairs([*SCRIPTS[script].split(), "\n"], " ", 60))
    scorer = RougeScorer(ROUGES, tokenizer=UnicodeTokenizer())
    for ours, pair in zip(score([[pair] for pair in pairs], "unicode"), pairs, strict=True):
        assert_equal(ours, rouge_scores(scorer, *pair), measured)


def test_words_match_when_nltk_gives_them_one_stem(score):
    draw, suffixes = random.Random(1), SUFFIXES.split()
    words = {stem + suffix for stem in STEMS.split() for suffix in suffixes}
    words |= {word + draw.choice(suffixes) for word in sorted(words)}
    words |= {"skies", "dying", "news", "innings", "outings", "cannings", "proceed", "howe"}
    stem = PorterStemmer().stem
    # Each word meets its own stem, and its neighbour in the order of stems.
    ordered = sorted(words, key=lambda word: (stem(word), word))
    pairs = [(word, stem(word)) for word in ordered] + list(itertools.pairwise(ordered))
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    for ours, pair in zip(score([[pair] for pair in pairs]), pairs, strict=True):
        assert ours["rouge1"] == rouge_scores(scorer, *pair)["rouge1"], pair
