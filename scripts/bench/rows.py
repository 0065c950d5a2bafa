"""The rows of docs/performance.md: the work that each times, and its peer."""

from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]


def bert(width: int, layers: int) -> Settings:
    return {
        "model_type": "bert",
        "vocab_size": 30522,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
    }


def modernbert(width: int, layers: int, inner: int) -> Settings:
    sizes = {"vocab_size": 50368, "intermediate_size": inner}
    return bert(width, layers) | sizes | {"model_type": "modernbert"}


def t5(heads: int, head_size: int, inner: int) -> Settings:
    return {
        "model_type": "t5",
        "vocab_size": 32128,
        "d_model": 1024,
        "num_layers": 24,
        "num_heads": heads,
        "d_kv": head_size,
        "d_ff": inner,
        "decoder_start_token_id": 0,
    }


# The loss scale must not grow in a row of many steps, or one of them would overflow and be skipped.
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 7, "loss_scale_window": 10**6}}
# At a lower scale many 8-bit gradients would be zero, and the GPU runs faster on zeros.
FP8 = {"fp16": {"enabled": True, "initial_scale_power": 12}, "fp8": True}
BF16 = {"bf16": True}
SMALL_GPU = {"device_memory_limit": "7.25GiB"}
HOST = {"device": "cpu"}
OPTIMIZER = {"zero_optimization": {"stage": 2, "offload_optimizer": HOST}}
DELAYED = {"zero_optimization": {"stage": 2, "offload_optimizer": HOST | {"delayed_update": True}}}
STREAMED = {"zero_optimization": {"stage": 3, "offload_optimizer": HOST, "offload_param": HOST}}
RECOMPUTE = {"gradient_checkpointing": True}
CHECKPOINTS = {"activation_checkpointing": {"cpu_checkpointing": True}}
INT8 = {"optimizer_state_dtype": "int8"}
AUTO = {"memory": "auto"}
LORA = {"use_peft": True, "lora_r": 16, "lora_alpha": 32, "lora_target_modules": "all-linear"}
# Plain shuffling keeps every batch full, but for an epoch's last, which is dropped.
PAIRS = {
    "task": "embedding",
    "max_seq_length": 256,
    "batch_sampler": "batch_sampler",
    "dataloader_drop_last": True,
}
GENERATE = {
    "do_train": False,
    "do_eval": True,
    "do_predict": True,
    "min_new_tokens": 128,
    "max_new_tokens": 128,
}
SENTENCES = {"task": "classification", "max_seq_length": 128, "dataloader_drop_last": True}

MINILM = bert(384, 6) | {"num_attention_heads": 12}
BERT_LARGE = bert(1024, 24)
T5_BASE = t5(12, 64, 3072) | {"d_model": 768, "num_layers": 12}
DEBERTA_V3_LARGE = BERT_LARGE | {
    "model_type": "deberta-v2",
    "vocab_size": 128100,
    "relative_attention": True,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
T5_LARGE = t5(16, 64, 4096)
T5_3B = t5(32, 128, 16384)
T5_11B = t5(128, 128, 65536)


@dataclass
class Row:
    model: Settings
    batch: int  # The samples in a step, or 0 for the largest micro-batch that fits.
    guess_ms: float  # It sizes the data. Only generation and a profiled run need it to be close.
    settings: Settings = field(default_factory=dict)
    on_squad: bool = False
    on_sst2: bool = False
    micro_batches: int = 1
    gpu_profile: str = ""

    @property
    def generates(self) -> bool:
        return "num_beams" in self.settings

    @property
    def has_random_tokens(self) -> bool:
        return not self.on_squad and not self.on_sst2


@dataclass
class Peer:
    """What does a row's work in Python. It follows the row's settings, and then its own."""

    engine: str  # One of ENGINES in bench/peers/launch.py.
    settings: Settings = field(default_factory=dict)
    batch: int = 0  # If it is not the row's.


TOKENIZING = Row(bert(768, 12), 0, 0, on_squad=True)
ROWS = {
    "A": Row(BERT_LARGE, 32, 48, FP16),
    "A-fp8": Row(BERT_LARGE, 32, 36, FP8),
    "A-tf32": Row(BERT_LARGE, 32, 105, {"tf32": True}),
    "A-fp32": Row(BERT_LARGE, 32, 290),
    "A-turing": Row(BERT_LARGE, 32, 58, FP16, gpu_profile="T4"),
    "B": Row(BERT_LARGE, 32, 24, FP16, on_squad=True),
    "C": Row(BERT_LARGE, 32, 100, FP16 | OPTIMIZER),
    "C-8bit": Row(BERT_LARGE, 32, 80, FP16 | OPTIMIZER | INT8),
    "C-delayed": Row(BERT_LARGE, 32, 75, FP16 | DELAYED),
    "D": Row(BERT_LARGE, 32, 27, FP16 | SMALL_GPU | AUTO, on_squad=True),
    "E": Row(BERT_LARGE, 0, 900, FP16 | SMALL_GPU | STREAMED | CHECKPOINTS),
    "E-step": Row(BERT_LARGE, 1024, 1900, FP16 | AUTO | {"device_memory_limit": "2GiB"}),
    "F": Row(BERT_LARGE, 32, 120, FP16 | STREAMED | CHECKPOINTS),
    "F-4": Row(BERT_LARGE, 32, 130, FP16 | STREAMED | CHECKPOINTS, micro_batches=4),
    "G": Row(T5_LARGE, 16, 56, BF16),
    "G-fp8": Row(T5_LARGE, 16, 56, FP8),
    "G-turing": Row(T5_LARGE, 16, 70, FP16, gpu_profile="T4"),
    "H": Row(T5_3B, 16, 800, BF16 | STREAMED | RECOMPUTE),
    "H-4": Row(T5_3B, 16, 850, BF16 | STREAMED | RECOMPUTE, micro_batches=4),
    "H-8bit": Row(T5_3B, 16, 600, BF16 | STREAMED | RECOMPUTE | INT8),
    "I": Row(T5_11B, 8, 3000, BF16 | STREAMED | CHECKPOINTS | SMALL_GPU | {"optim": "adafactor"}),
    "I-8bit": Row(T5_11B, 8, 2500, BF16 | STREAMED | CHECKPOINTS | SMALL_GPU | INT8),
    "L": Row(bert(768, 12), 32, 2.9, FP16 | SENTENCES, on_sst2=True),
    "L-mini": Row(MINILM, 32, 0.9, FP16 | SENTENCES, on_sst2=True),
    "N": Row(T5_BASE, 32, 82, BF16 | GENERATE | {"num_beams": 1}),
    "N-beams": Row(T5_BASE, 32, 110, BF16 | GENERATE | {"num_beams": 4}),
    "O": Row(modernbert(1024, 28, 2624), 32, 55, BF16),
    "O-fp8": Row(modernbert(1024, 28, 2624), 32, 50, FP8),
    "P": Row(modernbert(768, 22, 1152), 2, 55, BF16 | {"max_seq_length": 8192}),
    "Q": Row(DEBERTA_V3_LARGE, 32, 68, FP16),
    "R": Row(BERT_LARGE, 32, 40, FP16 | LORA),
    "R-dropout": Row(BERT_LARGE, 32, 44, FP16 | LORA | {"lora_dropout": 0.1}),
    "S": Row(T5_3B, 16, 190, BF16 | LORA | SMALL_GPU | AUTO),
    "T": Row(bert(768, 12), 256, 45, BF16 | PAIRS, on_squad=True),
    "U": Row(bert(768, 12), 4096, 1000, BF16 | PAIRS | SMALL_GPU | AUTO, on_squad=True),
    "J": TOKENIZING,
    "K": Row(bert(768, 12), 8, 1200, {"device": "cpu"}, on_squad=True),
}

NO_LIMIT = {"device_memory_limit": None}
PEERS = {
    **dict.fromkeys(["A", "B", "G", "L", "L-mini", "O", "P", "Q", "R"], Peer("compiled")),
    **dict.fromkeys(["A-tf32", "A-fp32", "K"], Peer("eager")),
    **dict.fromkeys(["C", "H", "H-4"], Peer("deepspeed")),
    **dict.fromkeys(["F", "F-4"], Peer("deepspeed", RECOMPUTE)),
    **dict.fromkeys(["N", "N-beams"], Peer("generate")),
    "D": Peer("deepspeed", OPTIMIZER | RECOMPUTE),
    "E": Peer("deepspeed", OPTIMIZER | RECOMPUTE, batch=160),  # the most that it fits
    "J": Peer("tokenizers"),
    "S": Peer("eager", RECOMPUTE | NO_LIMIT),
    "T": Peer("sentence-transformers"),
    "U": Peer("sentence-transformers", NO_LIMIT | {"mini_batch_size": 256}),
}
