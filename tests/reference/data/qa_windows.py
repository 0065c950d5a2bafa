"""qa_windows.py TOKENIZER_JSON LENGTH STRIDE: run_qa's windows, a JSON line each.

Reads a JSON list of flat questions. It is a program of its own because it needs `tokenizers`
0.22.2: the releases that Transformers asks for lose the end of a long context.
"""

import json
import sys

from tokenizers import Tokenizer


def span_in(offsets, first, answer):
    """The tokens of `answer` among those of a context that starts at position `first`."""
    text = answer["text"]
    begin = answer["answer_start"] + len(text) - len(text.lstrip())
    end = begin + len(text.strip())
    if not offsets or offsets[0][0] > begin or offsets[-1][1] < end:
        return [0, 0]
    start = max(i for i, offset in enumerate(offsets) if offset[0] <= begin)
    stop = min(i for i, offset in enumerate(offsets) if offset[1] >= end)
    return sorted([first + start, first + stop])


def main(path, length, stride):
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.enable_truncation(int(length), stride=int(stride), strategy="only_second")
    questions = json.load(sys.stdin)
    pairs = [(question["question"].lstrip(), question["context"]) for question in questions]
    for question, encoding in zip(questions, tokenizer.encode_batch(pairs), strict=True):
        for window in [encoding, *encoding.overflowing]:
            first = window.sequence_ids.index(1)
            offsets = window.offsets[first : first + window.sequence_ids.count(1)]
            answers = question["answers"]
            start, end = span_in(offsets, first, answers[0]) if answers else (0, 0)
            line = {"id": str(question["id"]), "input_ids": window.ids, "start": start, "end": end}
            line |= {"token_type_ids": window.type_ids, "first": first, "offsets": offsets}
            print(json.dumps(line))


if __name__ == "__main__":
    main(*sys.argv[1:])
