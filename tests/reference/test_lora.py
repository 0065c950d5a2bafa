"""LoRA against PEFT, and freezing and layer-wise rates against PyTorch."""

import copy
import itertools
import json
import math
import warnings

import peft
import pytest
import test_embedding as embedding
import test_reranking as reranking
import torch
import transformers as hf
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from test_dropout import Masks, rates_for
from test_models import TOLERANCE, error, loss_error, saved_model, train_in_pytorch
from tiny_models import (
    CASES,
    HEADS,
    LONGEST,
    Case,
    as_row,
    forward,
    make_examples,
    make_model,
    mean_loss,
)

STEPS, SIZE, RATE, DECAY = 10, 2, 1e-3, 0.1
SCHEDULE = {
    "per_device_train_batch_size": SIZE,
    "max_steps": STEPS,
    "learning_rate": RATE,
    "lr_scheduler_type": "constant",
    "weight_decay": DECAY,
    "dropout": 0,
    "shuffle": False,
}
# Adam's first step is RATE * g / (|g| + epsilon). At the usual 1e-8, an element whose gradient is
# by chance that small turns its rounding into a step. An adapter's matrix is so small that one such
# element can put it 1e-4 off, even between PyTorch's own fp32 and fp64.
EPSILON = 1e-6
TASK_TYPES = {
    "qa": "QUESTION_ANS",
    "classification": "SEQ_CLS",
    "seq2seq": "SEQ_2_SEQ_LM",
    "span_corruption": "SEQ_2_SEQ_LM",
}
VARIANTS = [
    {"r": 8, "lora_alpha": 16},
    {"r": 3, "lora_alpha": 2, "use_rslora": True},
    {"r": 20, "lora_alpha": 10},
]


def spread_over_heads(cases):
    """BERT with each kind of head, and each other family with one, which they take in turns."""
    copies = {"bert-relu", "xlm-roberta", "camembert", "mt5"}  # of others, but for their names
    families = list(dict.fromkeys(case.family for case in cases if case.family not in copies))
    for turn, family in enumerate(families):
        own = [case for case in cases if case.family == family]
        yield from own[:3] if family == "bert" else [own[turn % len(own)]]


SOME_CASES = list(spread_over_heads([case for case in CASES if case.head != "span_corruption"]))
ADAPTED_CASES = [
    *zip(SOME_CASES, itertools.cycle(VARIANTS)),
    (Case("t5", "span_corruption"), VARIANTS[1]),
]


@pytest.fixture(autouse=True)
def keep_token_types(monkeypatch):
    """PEFT's wrapper for question answering takes token_type_ids, and does not pass them on."""
    monkeypatch.setattr(peft.PeftModelForQuestionAnswering, "forward", peft.PeftModel.forward)


def adapted(model, task_type, **settings):
    """With B random too, as every gradient of A is zero while B is."""
    settings = {"target_modules": "all-linear", "task_type": task_type} | settings
    if task_type == "QUESTION_ANS":  # all-linear would take this head, which PEFT then refuses
        settings["modules_to_save"] = ["qa_outputs"]
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(std=0.05)
    return model.eval()


def as_saved(name):
    return name.replace(".modules_to_save.default", "").replace(".default", "")


def trained(model):
    return {as_saved(name): p for name, p in model.named_parameters() if p.requires_grad}


def gradients_of(model, examples, loss_of=mean_loss):
    """In fp64, and without those that the loss does not depend on."""
    model = copy.deepcopy(model).double()
    loss_of(model, examples).backward()
    found = {name: p.grad for name, p in trained(model).items() if p.grad is not None}
    whole = torch.cat([gradient.flatten() for gradient in found.values()]).norm()
    return {name: gradient for name, gradient in found.items() if gradient.norm() > 1e-9 * whole}


def settings_for(case, examples, folder):
    data = folder / "train.jsonl"
    data.write_text("".join(json.dumps(as_row(example)) + "\n" for example in examples))
    return {
        "task": case.task,
        "train_file": data,
        "max_seq_length": case.longest,
        **({"max_target_length": LONGEST} if case.writes_text else {}),
        **SCHEDULE,
    }


def batches_of(examples):
    return [examples[i : i + SIZE] for i in range(0, len(examples), SIZE)]


def logged(output, key):
    lines = map(json.loads, (output / "log.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def check_losses(output, losses, measured):
    for got, want in zip(logged(output, "loss"), losses, strict=True):
        assert measured("loss", loss_error(got, want)) < TOLERANCE


def load_strictly(base, folder):
    """PEFT's model, once it is known that the file has just the weights that PEFT wants."""
    config = peft.PeftConfig.from_pretrained(folder)
    model = peft.PeftModel.from_pretrained(base, folder, config=config)
    wanted = peft.get_peft_model_state_dict(model)
    saved = load_file(folder / "adapter_model.safetensors")
    assert saved.keys() == wanted.keys()
    assert all(torch.equal(saved[name], wanted[name]) for name in saved)
    return model.eval()


def logits_of(model, example):
    with torch.no_grad():
        output = forward(model, example)
    if "start_logits" not in output:
        return output.logits
    # The loss does not depend on a shift of these, so Adam moves the bias by rounding alone.
    logits = torch.cat([output.start_logits, output.end_logits])
    return logits - logits.mean(-1, keepdim=True)


def check_steps(output, model, examples, measured, loss_of=mean_loss):
    """Compares the first gradients, each loss and the last weights. It trains `model`."""
    # After one step, Adam's first moment is a tenth of the clipped gradient.
    gradients = gradients_of(model, examples[:SIZE], loss_of)
    moments = load_file(output / "checkpoint-1/moment-1.safetensors")
    factor = 10 * max(logged(output, "grad_norm")[0], 1)
    for name, gradient in gradients.items():
        ours = factor * moments[name.removeprefix("base_model.model.")]
        assert measured("gradient", error(ours, gradient)) < TOLERANCE, name

    start = {name: p.detach().clone() for name, p in trained(model).items()}
    losses = train_in_pytorch(model, batches_of(examples), RATE, DECAY, EPSILON, loss_of)
    check_losses(output, losses, measured)
    weights = load_file(output / "adapter_model.safetensors")
    assert weights.keys() == start.keys()
    for name in gradients:
        assert not torch.equal(weights[name], start[name]), name
        assert measured("weights", error(weights[name], trained(model)[name])) < TOLERANCE, name


@pytest.mark.parametrize(("case", "variant"), ADAPTED_CASES, ids=[str(c) for c, _ in ADAPTED_CASES])
def test_training_on_an_adapter_of_peft_matches_peft(case, variant, train, measured, tmp_path):
    base = tmp_path / "base"
    saved_model(case, base)
    model = adapted(HEADS[case.head].from_pretrained(base), TASK_TYPES.get(case.task), **variant)
    model.save_pretrained(tmp_path / "adapter")
    examples = make_examples(case, STEPS * SIZE)
    output = train(
        model_name_or_path=tmp_path / "adapter",
        merge_lora=True,
        save_steps=1,
        adam_epsilon=EPSILON,
        **settings_for(case, examples, tmp_path),
    )
    check_steps(output, model, examples, measured)

    ours = load_strictly(HEADS[case.head].from_pretrained(base), output)
    merged, report = HEADS[case.head].from_pretrained(output / "merged", output_loading_info=True)
    assert not any(report.values()), report
    want = logits_of(ours, examples[0])
    assert measured("logits", error(want, logits_of(model, examples[0]))) < TOLERANCE
    assert measured("merged logits", error(logits_of(merged, examples[0]), want)) < TOLERANCE


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        (Case("bert", "classification"), {}),
        (Case("roberta", "classification"), {"target_modules": ["key", "dense"], "r": 5}),
        (Case("electra", "qa"), {"target_modules": ["dense"], "modules_to_save": ["LayerNorm"]}),
        (Case("bert", "mlm"), {"target_modules": "all-linear"}),
        (Case("deberta-v3", "qa"), {}),
        (Case("flan-t5", "seq2seq"), {}),
    ],
    ids=str,
)
def test_a_new_adapter_starts_as_one_of_peft_does(case, settings, train, tmp_path):
    base = tmp_path / "base"
    plain = saved_model(case, base)
    examples = make_examples(case, SIZE)
    output = train(
        model_name_or_path=base,
        use_peft=True,
        **{f"lora_{key}": value for key, value in settings.items()},
        **settings_for(case, examples, tmp_path) | {"max_steps": 1, "learning_rate": 0},
    )
    assert logged(output, "loss") == [pytest.approx(mean_loss(plain, examples).item(), rel=1e-5)]

    config = peft.LoraConfig(task_type=TASK_TYPES.get(case.task), **settings)
    theirs = trained(peft.get_peft_model(plain, config))
    weights = load_file(output / "adapter_model.safetensors")
    assert {n: w.shape for n, w in weights.items()} == {n: w.shape for n, w in theirs.items()}
    assert not any(weight.any() for name, weight in weights.items() if "lora_B" in name)
    scaled = [w.flatten() * math.sqrt(w.shape[1]) for n, w in weights.items() if "lora_A" in n]
    draws = torch.cat(scaled)  # uniform from -1 to 1
    assert 0.99 < draws.abs().max() <= 1
    assert draws.std().item() == pytest.approx(1 / math.sqrt(3), rel=0.05)

    saved = peft.PeftConfig.from_pretrained(output)
    assert (saved.r, saved.lora_alpha, saved.lora_dropout) == (config.r, config.lora_alpha, 0)
    assert saved.base_model_name_or_path == str(base.resolve())
    load_strictly(HEADS[case.head].from_pretrained(base), output)


@pytest.mark.parametrize(
    "case", [Case("bert", "classification"), Case("flan-t5", "seq2seq")], ids=str
)
def test_dropout_matches_peft_with_our_masks(case, one_batch, measured, monkeypatch, tmp_path):
    base = make_model(case, **rates_for(case))
    base.save_pretrained(tmp_path / "base")
    model = adapted(base, TASK_TYPES[case.task], r=4, lora_dropout=0.25)
    model.save_pretrained(tmp_path / "adapter")
    examples = make_examples(case, 3)
    options = {"dropout": True, "adapter": str(tmp_path / "adapter")}
    ours = one_batch(tmp_path / "base", case.task, examples, **options)

    masks = Masks(ours["dropouts"], model.get_base_model())
    monkeypatch.setattr(torch.nn.functional, "dropout", masks)
    gradients = gradients_of(model.train(), examples)
    assert all(len(unused) == 0 for unused in masks.keeps)
    for name, gradient in gradients.items():
        got = ours["gradients"][name.removeprefix("base_model.model.")]
        assert measured("gradient", error(got, gradient)) < TOLERANCE, name


def test_a_head_that_the_base_lacks_is_saved_whole(train, tmp_path):
    """PEFT alone would leave this model's pooler random and unsaved."""
    case = Case("bert", "classification")
    saved_model(Case("bert", "mlm"), tmp_path / "base")
    examples = make_examples(case, STEPS * SIZE)
    output = train(
        model_name_or_path=tmp_path / "base",
        use_peft=True,
        merge_lora=True,
        lora_target_modules="all-linear",
        freeze_layers=1,
        **settings_for(case, examples, tmp_path),
    )
    ours = peft.AutoPeftModelForSequenceClassification.from_pretrained(output, num_labels=3)
    assert not any("layer.0" in name for name in peft.get_peft_model_state_dict(ours))
    load_strictly(HEADS[case.head].from_pretrained(tmp_path / "base", num_labels=3), output)
    want = logits_of(HEADS[case.head].from_pretrained(output / "merged"), examples[0])
    assert error(logits_of(ours, examples[0]), want) < TOLERANCE


def test_token_classification_matches_peft(train, measured, tmp_path):
    def load(folder):
        return hf.AutoModelForTokenClassification.from_pretrained(folder, num_labels=3)

    embedding.make_model(tmp_path)
    hf.AutoTokenizer.from_pretrained(tmp_path / "encoder").save_pretrained(tmp_path / "adapter")
    model = adapted(load(tmp_path / "encoder"), "TOKEN_CLS", target_modules=r".*\.1\..*dense")
    model.save_pretrained(tmp_path / "adapter")
    words, tags = embedding.WORDS[:9], [0, 1, 2, 0, 0, 1, 1, 2, 0]
    rows = embedding.write_rows(tmp_path / "rows.jsonl", [{"tokens": words, "ner_tags": tags}])
    output = train(
        model_name_or_path=tmp_path / "adapter",
        task="ner",
        train_file=rows,
        max_steps=STEPS,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        dropout=0,
    )
    ids = [embedding.TOKENS.index(word) for word in ["[CLS]", *words, "[SEP]"]]
    example = {"ids": ids, "masked": range(1, len(words) + 1), "targets": tags}
    check_losses(output, train_in_pytorch(model, [[example]] * STEPS, RATE, 0), measured)
    ours = load_strictly(load(tmp_path / "encoder"), output)
    assert error(logits_of(ours, example), logits_of(model, example)) < TOLERANCE


def test_reranking_matches_peft_and_the_cross_encoder(train, measured, tmp_path):
    def load(folder):
        return hf.AutoModelForSequenceClassification.from_pretrained(folder)

    def scores_of(model, pairs):
        texts = [[pair[column] for pair in pairs] for column in ["query", "passage"]]
        return model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits.view(-1)

    def loss_of(model, pairs):
        scores = scores_of(model, pairs)
        labels = torch.tensor([pair["label"] for pair in pairs], dtype=scores.dtype)
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)

    tokenizer = reranking.save_cross_encoder(tmp_path / "base", "bert").tokenizer
    model = adapted(load(tmp_path / "base"), "SEQ_CLS", **VARIANTS[0])
    model.save_pretrained(tmp_path / "adapter")
    pairs = reranking.as_pairs(reranking.make_queries(STEPS * SIZE // 5, [2], [3]))
    output = train(
        model_name_or_path=tmp_path / "adapter",
        task="reranking",
        train_file=embedding.write_rows(tmp_path / "pairs.jsonl", pairs),
        merge_lora=True,
        save_steps=1,
        adam_epsilon=EPSILON,
        **SCHEDULE,
    )
    check_steps(output, model, pairs, measured, loss_of)

    want = scores_of(model, pairs).detach()
    got = scores_of(load_strictly(load(tmp_path / "base"), output), pairs).detach()
    assert measured("logits", error(got, want)) < TOLERANCE
    merged = CrossEncoder(str(output / "merged"), device="cpu")
    texts = [(pair["query"], pair["passage"]) for pair in pairs]
    got = merged.predict(texts, activation_fn=torch.nn.Identity())
    assert measured("merged logits", error(got, want)) < TOLERANCE


def test_embeddings_match_sentence_transformers(train, measured, tmp_path):
    embedding.make_model(tmp_path, dense=True)
    model = SentenceTransformer(str(tmp_path / "model"), device="cpu").requires_grad_(False)
    model.add_adapter(
        peft.LoraConfig(
            task_type="FEATURE_EXTRACTION",
            target_modules=["query", "value", "dense"],
            init_lora_weights=False,
        )
    )
    model.eval().save(str(tmp_path / "adapter"), create_model_card=False)
    rows = embedding.make_rows("pairs", embedding.BATCH)
    output = train(
        model_name_or_path=tmp_path / "adapter",
        task="embedding",
        train_file=embedding.write_rows(tmp_path / "rows.jsonl", rows),
        max_steps=STEPS,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        dropout=0,
        merge_lora=True,
    )

    loss = embedding.make_loss(model, "multiple_negatives_ranking")
    optimizer = torch.optim.AdamW(trained(model).values(), lr=RATE, weight_decay=0)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        value = embedding.loss_of(model, loss, rows)
        value.backward()
        optimizer.step()
        losses.append(value.item())
    check_losses(output, losses, measured)

    texts = [row["anchor"] for row in rows]
    want = model.encode(texts, convert_to_tensor=True)
    for folder in (output, output / "merged"):
        got = SentenceTransformer(str(folder), device="cpu").encode(texts)
        assert measured("embeddings", error(got, want)) < TOLERANCE
    load_strictly(hf.AutoModel.from_pretrained(tmp_path / "model"), output)


def test_added_tokens_are_saved_with_the_adapter(train, tmp_path):
    embedding.make_model(tmp_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "encoder")
    tokenizer.add_tokens(["novel"])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    rows = [{"text": "novel ba", "label": "yes"}, {"text": "be novel", "label": "no"}]
    output = train(
        model_name_or_path=tmp_path / "encoder",
        tokenizer_name=tmp_path / "tokenizer",
        train_file=embedding.write_rows(tmp_path / "rows.jsonl", rows),
        use_peft=True,
        merge_lora=True,
        learning_rate=1e-2,
    )
    with warnings.catch_warnings(action="ignore"):
        ours = peft.AutoPeftModelForSequenceClassification.from_pretrained(output)
    merged = hf.AutoModelForSequenceClassification.from_pretrained(output / "merged")
    example = {"ids": tokenizer("novel be")["input_ids"], "label": 0}
    assert len(tokenizer) - 1 in example["ids"]
    assert error(logits_of(ours, example), logits_of(merged, example)) < TOLERANCE


def test_freezing_and_layerwise_rates_match_pytorch(train, measured, tmp_path):
    case, decay = Case("roberta", "classification"), 0.5
    model = saved_model(case, tmp_path / "base")
    examples = make_examples(case, STEPS * SIZE)
    output = train(
        model_name_or_path=tmp_path / "base",
        freeze=["word_embeddings", "key", "layer.1.*.LayerNorm"],
        layerwise_lr_decay=decay,
        **settings_for(case, examples, tmp_path),
    )

    groups = []
    for name, parameter in model.named_parameters():
        frozen = "word_" in name or ".key." in name or ("layer.1" in name and "LayerNorm" in name)
        parameter.requires_grad_(not frozen)
        below_head = 3 if "embeddings" in name else 2 if "layer.0" in name else "layer.1" in name
        rate, shrink = RATE * decay**below_head, DECAY * (parameter.dim() > 1)
        groups.append({"params": [parameter], "lr": rate, "weight_decay": shrink})
    optimizer, losses = torch.optim.AdamW(groups), []
    for batch in batches_of(examples):
        optimizer.zero_grad()
        loss = mean_loss(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    check_losses(output, losses, measured)
    weights = load_file(output / "model.safetensors")
    for name, parameter in model.named_parameters():
        limit = TOLERANCE if parameter.requires_grad else 0
        assert measured("weights", error(weights[name], parameter)) <= limit, name
