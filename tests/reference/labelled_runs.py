"""Tiny encoders with their own tokenizers, and whole runs on text to compare with PyTorch.

The words here, and all samples that the tests make of them, are model-written.
"""

import copy
import json

import tokenizers
import torch
import transformers as hf
from safetensors.torch import load_file
from test_models import TOLERANCE, error, loss_error, without_gradient
from tiny_models import FAMILIES, LONGEST

TEXT = (
    "the a of in to went from river Paris Berlin Anna Okafor visited Zürich unbelievable "
    "company's U.S. 1,200 naïve 東京 bank , . ! Microsoft said Monday"
)
WORDS = TEXT.split()
STEPS, BATCH = 10, 4
SPLITS = {
    "whole": {"per_device_train_batch_size": BATCH},
    "micro-batches": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": BATCH},
    "ranks": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "ranks": 2},
}


def make_tokenizer(family):
    """Of the family's own kind, and so small that most words have several tokens."""
    text = [TEXT] * 3
    letters = sorted(set("".join(WORDS)))
    if family == "modernbert":
        learner = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc")
        roles = {f"{name}_token": f"[{name.upper()}]" for name in ["cls", "pad", "sep", "mask"]}
        learner.train_from_iterator(
            text, 290, special_tokens=[*roles.values()], show_progress=False
        )
        backend = tokenizers.Tokenizer.from_str(learner.to_str())
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 0), ("[SEP]", 2)]
        )
        return hf.TokenizersBackend(tokenizer_object=backend, **roles)
    if family == "roberta":
        learner = tokenizers.ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        learner.train_from_iterator(text, 290, special_tokens=specials, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        return hf.RobertaTokenizer(vocab=model["vocab"], merges=[tuple(m) for m in model["merges"]])
    pieces = ["▁", *letters, *(f"▁{word[:3]}" for word in WORDS[:14])]
    scored = [(piece, -2.0 - i / 50) for i, piece in enumerate(pieces)]
    if family.startswith("deberta"):
        specials = [(token, 0.0) for token in ["[PAD]", "[CLS]", "[SEP]", "[UNK]"]]
        return hf.DebertaV2Tokenizer(vocab=[*specials, *scored])
    if family in ("xlm-roberta", "camembert"):
        specials = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]]
        kind = hf.CamembertTokenizer if family == "camembert" else hf.XLMRobertaTokenizer
        return kind(vocab=[*specials, *scored, ("<mask>", 0.0)])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    if family == "mpnet":
        tokens = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *letters]
    tokens += [f"##{letter}" for letter in letters] + [word[:4] for word in WORDS[:14]]
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    kinds = {"distilbert": hf.DistilBertTokenizer, "mpnet": hf.MPNetTokenizer}
    return kinds.get(family, hf.BertTokenizer)(vocab=vocabulary, do_lower_case=False)


def save_encoder(folder, family, head, **settings):
    """Returns the model, without dropout, and its tokenizer."""
    torch.manual_seed(0)
    tokenizer = make_tokenizer(family)
    config_class, sizes = FAMILIES[family]
    sizes = sizes | {"max_position_embeddings": 4 * LONGEST}
    config = config_class(vocab_size=len(tokenizer), **sizes, **settings)
    model = head.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def gradients_of(model, batch, loss_of):
    model.zero_grad()
    loss = loss_of(model, batch)
    loss.backward()
    return loss.item(), {name: p.grad.double().flatten() for name, p in model.named_parameters()}


def check_training(train, measured, model, examples, loss_of, split, **config):
    """Compares the gradients of a step, and then ten steps. Returns the output folder.

    `loss_of(model, batch)` is the reference's loss of a list of `examples`. The gradients are read
    from one step of Adam with so large an epsilon that it is plain gradient descent, at so high a
    rate that the rounding of the weights does not matter.
    """
    batches = [examples[i : i + BATCH] for i in range(0, STEPS * BATCH, BATCH)]
    config |= SPLITS[split] | {"lr_scheduler_type": "constant", "dropout": 0, "shuffle": False}
    config |= {"overwrite_output_dir": True, "weight_decay": 0}

    rate, epsilon = 2**12, 2**30
    descent = {"learning_rate": rate * epsilon, "adam_epsilon": epsilon, "max_grad_norm": 0}
    output = train(**config, **descent, max_steps=1)
    stepped = load_file(output / "model.safetensors")
    _, exact = gradients_of(copy.deepcopy(model).double(), batches[0], loss_of)
    _, gradients = gradients_of(model, batches[0], loss_of)
    idle = without_gradient(exact)
    for name, parameter in model.named_parameters():
        if name not in idle:
            ours = (parameter.detach().double() - stepped[name].double()) / rate
            assert measured("gradient", error(ours, gradients[name])) < TOLERANCE, name

    output = train(**config, learning_rate=1e-3, max_steps=STEPS)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0)
    log = [line for line in read_rows(output / "log.jsonl") if "loss" in line]
    for line, batch in zip(log, batches, strict=True):
        loss, _ = gradients_of(model, batch, loss_of)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert measured("loss", loss_error(line["loss"], loss)) < TOLERANCE, line["step"]

    ours, report = type(model).from_pretrained(output, output_loading_info=True)
    assert not any(report.values()), report
    assert ours.config.architectures == [type(model).__name__]
    weights = dict(ours.named_parameters())
    for name, parameter in model.named_parameters():
        if name not in idle:
            assert measured("weights", error(weights[name], parameter)) < TOLERANCE, name
    return output
