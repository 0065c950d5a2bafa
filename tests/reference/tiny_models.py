"""Tiny random Hugging Face models, examples for them, and PyTorch's loss and gradients."""

import copy
import random
from dataclasses import dataclass

import torch
import transformers as hf

VOCABULARY = 101
LONGEST = 45

ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 72,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": LONGEST + 2,
    "initializer_range": 0.1,
}
T5 = {
    "d_model": 40,
    "d_ff": 56,
    "num_heads": 3,
    "d_kv": 32,
    "num_layers": 3,
    "num_decoder_layers": 2,
    "relative_attention_num_buckets": 16,
    "relative_attention_max_distance": 32,
    "decoder_start_token_id": 0,
}
DISTILBERT = {"dim": 64, "hidden_dim": 72, "n_heads": 2, "n_layers": 2, "initializer_range": 0.1}
GATED = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
# Most sequences reach past the last position bucket of these.
DEBERTA_V3 = ENCODER | {
    "relative_attention": True,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 8,
    "max_relative_positions": 16,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
# v2's convolution, and the other value of each option.
DEBERTA_V2 = ENCODER | {
    "relative_attention": True,
    "pos_att_type": ["c2p", "p2c"],
    "max_relative_positions": 11,
    "conv_kernel_size": 3,
    "conv_act": "gelu",
    "type_vocab_size": 2,
    "embedding_size": 24,
}
# The longest example spans seven windows.
MODERNBERT = ENCODER | {"num_hidden_layers": 4, "local_attention": 6, "classifier_pooling": "mean"}
MODERNBERT |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"])
MODERNBERT |= {"pad_token_id": 1}
# Each option that the published models leave at its default.
UNUSUAL_MODERNBERT = MODERNBERT | {
    **dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True),
    "decoder_bias": False,
    "classifier_pooling": "cls",
    "hidden_activation": "silu",
    "classifier_activation": "gelu_new",
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {"rope_type": "default", "rope_theta": 700.0},
    },
}
PAST_MPNETS_BUCKETS = 140
MPNET = ENCODER | {"max_position_embeddings": PAST_MPNETS_BUCKETS + 2, "layer_norm_eps": 1e-5}

FAMILIES = {
    "bert": (hf.BertConfig, ENCODER),
    "bert-relu": (hf.BertConfig, ENCODER | {"hidden_act": "relu", "num_attention_heads": 4}),
    "distilbert": (hf.DistilBertConfig, DISTILBERT),
    "roberta": (hf.RobertaConfig, ENCODER | {"type_vocab_size": 1, "hidden_act": "gelu_new"}),
    "xlm-roberta": (hf.XLMRobertaConfig, ENCODER | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}),
    "electra": (hf.ElectraConfig, ENCODER | {"embedding_size": 24, "hidden_act": "silu"}),
    "deberta-v3": (hf.DebertaV2Config, DEBERTA_V3),
    "deberta-v2": (hf.DebertaV2Config, DEBERTA_V2),
    "camembert": (hf.CamembertConfig, ENCODER | {"type_vocab_size": 1}),
    "mpnet": (hf.MPNetConfig, MPNET),
    "modernbert": (hf.ModernBertConfig, MODERNBERT),
    "modernbert-unusual": (hf.ModernBertConfig, UNUSUAL_MODERNBERT),
    "t5": (hf.T5Config, T5),
    "flan-t5": (hf.T5Config, GATED),
    "mt5": (hf.MT5Config, GATED),
}
HEADS = {
    "qa": hf.AutoModelForQuestionAnswering,
    "mlm": hf.AutoModelForMaskedLM,
    "classification": hf.AutoModelForSequenceClassification,
    "regression": hf.AutoModelForSequenceClassification,
    "seq2seq": hf.AutoModelForSeq2SeqLM,
    "span_corruption": hf.AutoModelForSeq2SeqLM,
}


@dataclass(frozen=True)
class Case:
    family: str
    head: str

    @property
    def task(self):
        return "classification" if self.head == "regression" else self.head

    @property
    def writes_text(self):
        return HEADS[self.head] is hf.AutoModelForSeq2SeqLM

    @property
    def longest(self):
        return PAST_MPNETS_BUCKETS if self.family == "mpnet" else LONGEST

    def __str__(self):
        return f"{self.family}-{self.head}"


ENCODERS = [
    "bert",
    "distilbert",
    "roberta",
    "xlm-roberta",
    "camembert",
    "mpnet",
    "modernbert",
    "electra",
]
CASES = [
    *(Case(family, head) for family in ENCODERS for head in ["qa", "mlm", "classification"]),
    Case("bert", "regression"),
    Case("roberta", "regression"),
    Case("bert-relu", "mlm"),
    Case("modernbert-unusual", "mlm"),
    Case("modernbert-unusual", "regression"),
    *(Case("deberta-v3", head) for head in ["qa", "mlm", "classification"]),
    Case("deberta-v2", "mlm"),
    Case("deberta-v2", "regression"),
    *(Case(family, "seq2seq") for family in ["t5", "flan-t5", "mt5"]),
    Case("t5", "span_corruption"),
]


def make_model(case, **overrides):
    """In evaluation mode, so with no dropout. Biases and norms are random too."""
    torch.manual_seed(0)
    config_class, settings = FAMILIES[case.family]
    labels = {"classification": 3, "regression": 1}.get(case.head, 2)
    config = config_class(vocab_size=VOCABULARY, num_labels=labels, **settings, **overrides)
    model = HEADS[case.head].from_config(config, attn_implementation="eager")
    if settings is GATED:  # transformers ties every T5 that it builds
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def make_examples(case, count, seed=0):
    """Ragged, and the first holds both families' padding ids in the middle of its text."""
    draw = random.Random(seed)

    def words(length):
        return [draw.randrange(2, VOCABULARY) for _ in range(length)]

    examples = []
    for index in range(count):
        length = case.longest if index == 0 else draw.randint(3, case.longest)
        example = {"ids": words(length)}
        if index == 0:
            example["ids"][4:6] = [0, 1]
        if case.family in ("bert", "electra", "deberta-v2"):
            example["types"] = [int(i > length // 3) for i in range(length)]
        if case.head == "qa":
            example["start"], example["end"] = sorted(draw.choices(range(length), k=2))
        elif case.head == "mlm":
            example["masked"] = sorted(draw.sample(range(length), 1 + length // 9))
            example["targets"] = words(len(example["masked"]))
        elif case.writes_text:
            example["targets"] = [*words(draw.randint(0, 35)), 1]
        else:
            example["label"] = draw.gauss(1, 1) if case.head == "regression" else index % 3
        examples.append(example)
    return examples


def as_row(example):
    """The example as a line of a token-id file, and so nearly as the model's arguments."""
    row = {"input_ids": example["ids"]}
    if "types" in example:
        row["token_type_ids"] = example["types"]
    if "start" in example:
        row |= {"start_positions": example["start"], "end_positions": example["end"]}
    elif "masked" in example:
        targets = dict(zip(example["masked"], example["targets"], strict=True))
        row["labels"] = [targets.get(i, -100) for i in range(len(example["ids"]))]
    else:
        row["labels"] = example.get("targets", example.get("label"))
    return row


def forward(model, example):
    """One example at a time, as Hugging Face's span loss would count padding."""
    return model(**{key: torch.tensor([value]) for key, value in as_row(example).items()})


def mean_loss(model, examples):
    counts = [len(example.get("targets", [0])) for example in examples]
    losses = [forward(model, example).loss.float() for example in examples]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def parameters(model):
    """By their names in a saved file, where a tied table goes by its first use."""
    return {
        name.replace("lm_head.decoder.weight", "roberta.embeddings.word_embeddings.weight"): value
        for name, value in model.named_parameters()
    }


def loss_and_gradients(model, examples, dtype, loss_scale=1, loss_of=mean_loss):
    """Of a copy of the model that is cast wholly to `dtype`."""
    model = copy.deepcopy(model).to(dtype)
    loss = loss_of(model, examples)
    (loss * loss_scale).backward()
    gradients = {
        name: p.grad.double().flatten() / loss_scale for name, p in parameters(model).items()
    }
    return loss.item(), gradients
