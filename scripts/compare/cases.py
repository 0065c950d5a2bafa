"""The matrix of runs. Each case varies several settings at once, so that few runs cover much.

A command is the program's arguments, separated by spaces. It runs in the case's own folder, where
`in/` holds what inputs.py wrote. A word with a `*` stands for the one file that it matches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, product


@dataclass(frozen=True)
class Case:
    name: str
    commands: dict[str, str]
    # These run afterwards, on what the OLD program stored: `stored/` is its output folder,
    # `stored-tokens/` its token cache, and `resumed/` its output as a kill after step 3 left it.
    reopen: dict[str, str] = field(default_factory=dict)
    exit_code: int = 0
    ranks: int = 1
    # How far a compatible program's tensors may move, if it sums in another order than the release.
    rounding: float = 0


def files(stem: str, suffix: str) -> str:
    splits = {"train": "train", "validation": "dev", "test": "test"}
    return " ".join(f"--{key}_file in/{stem}-{name}.{suffix}" for key, name in splits.items())


def model(name: str) -> str:
    return f"--config_name in/{name} --tokenizer_name in/{name}"


LENGTH = "--max_seq_length 32"
WINDOWS = f"{LENGTH} --doc_stride 8"
CORPUS = f"{LENGTH} --train_file in/corpus-train.txt --validation_file in/corpus-dev.txt"
ENCODER_TASKS = {
    "qa": f"--task qa {files('squad', 'json')} {WINDOWS}",
    "mlm": f"--task mlm {CORPUS}",
    "classification": f"--task classification {files('classes', 'csv')} {LENGTH}",
}
T5_TASKS = {
    "qa": f"--task qa {files('squad', 'json')} --max_seq_length 48 --max_answer_length 8",
    "seq2seq": f"--task seq2seq {files('summaries', 'jsonl')} {LENGTH} --max_target_length 8",
    "span_corruption": f"--task span_corruption {CORPUS}",
}
SPAN_IDS = f"--config_name in/bert --task qa {files('span-ids', 'jsonl')} {WINDOWS}"
TARGET_IDS = (
    f"--config_name in/t5 --task seq2seq {files('target-ids', 'jsonl')} {LENGTH} "
    "--max_target_length 8"
)
BERT = {task: f"{model('bert')} {flags}" for task, flags in ENCODER_TASKS.items()}
T5 = {task: f"{model('t5')} {flags}" for task, flags in T5_TASKS.items()}

PRECISIONS = {
    "fp32": "",
    "fp16": "--fp16 --fp16.initial_scale_power 8",
    "bf16": "--bf16",
    "fp8": "--fp8 --fp16.initial_scale_power 8",
}
OPTIMIZERS = {
    "adamw": "--weight_decay 0.1",
    "adam": "--optimizer.type Adam --optimizer.params.adam_w_mode false --weight_decay 0.1",
    "lamb": "--optimizer.type Lamb --weight_decay 0.1",
    "adafactor": "--optim adafactor",
    "lion": "--optimizer.type Lion",
    "adagrad": "--optimizer.type Adagrad",
}
OPTIMIZER = "--zero_optimization.offload_optimizer"
WEIGHTS = "--zero_optimization.offload_param"
HOST_CHECKPOINTS = "--gradient_checkpointing --activation_checkpointing.cpu_checkpointing"
MEMORY = {
    "plain": "",
    "recompute": "--gradient_checkpointing",
    "recompute_one": "--gradient_checkpointing --activation_checkpointing.layers 1",
    "host_checkpoints": HOST_CHECKPOINTS,
    "host_optimizer": f"{OPTIMIZER}.device cpu",
    "disk_optimizer": f"{OPTIMIZER}.device nvme {OPTIMIZER}.nvme_path .",
    "ratio": f"{OPTIMIZER}.device cpu {OPTIMIZER}.ratio 0.5",
    "host_weights": f"{OPTIMIZER}.device cpu {WEIGHTS}.device cpu {HOST_CHECKPOINTS}",
    "disk_weights": f"{OPTIMIZER}.device nvme {WEIGHTS}.device nvme {WEIGHTS}.nvme_path .",
    "delayed_update": f"{OPTIMIZER}.device cpu {OPTIMIZER}.delayed_update",
    "accumulation": "--gradient_accumulation_steps 3",
    "host_accumulation": f"--gradient_accumulation_steps 2 {OPTIMIZER}.device cpu",
    "stage3": "--zero_optimization.stage 3",
}
SCHEDULES = [
    "--warmup_steps 2",
    "--lr_scheduler_type cosine --warmup_ratio 0.3",
    "--lr_scheduler_type polynomial --lr_scheduler_kwargs.power 2",
    "--lr_scheduler_type inverse_sqrt --warmup_steps 1",
    "--lr_scheduler_type cosine_with_restarts --lr_scheduler_kwargs.num_cycles 2",
    "--scheduler.type WarmupLR --warmup_steps 3",
    "--scheduler.type WarmupCosineLR --warmup_steps 2",
]

# The limits keep the largest micro-batch from following the machine's free memory.
COMMON = "--device cpu --device_memory_limit 256MiB --host_memory_limit 256MiB --json"
STEPS = "--learning_rate 2e-3 --per_device_train_batch_size 4 --max_steps 7 --save_steps 3"

# Options that the matrix of tasks and settings does not reach. Dropout is on unless one says so.
OPTIONS = {
    "qa-squad2": f"{model('bert')} {files('squad2', 'jsonl')} {WINDOWS} --n_best_size 3",
    "qa-squad2-t5": f"{T5['qa']} {files('squad2', 'jsonl')} --num_beams 2",
    "classification-pairs": f"{model('bert')} {files('pairs', 'tsv')} {LENGTH} --data_seed 5",
    "classification-smoothing": f"{BERT['classification']} --label_smoothing_factor 0.1 --seed 3",
    "classification-regression": f"{model('roberta')} {files('scores', 'jsonl')} {LENGTH}",
    "classification-best": f"{BERT['classification']} --eval_steps 1 --load_best_model_at_end "
    "--early_stopping_patience 4 --eval_on_start",
    "mlm-lines": f"{model('bert')} --task mlm --train_file in/corpus-train.txt.gz {LENGTH} "
    "--line_by_line --mlm_probability 0.3 --do_train --do_eval --validation_split_percentage 20",
    "mlm-data_seed": f"{BERT['mlm']} --data_seed 5",
    "seq2seq-beams": f"{T5['seq2seq']} --num_beams 3 --length_penalty 0.6 --source_prefix the "
    "--label_smoothing_factor 0.1 --bf16",
    "no-dropout": f"{BERT['qa']} --dropout 0 --shuffle false --dataloader_drop_last "
    "--max_grad_norm 0 --max_train_samples 18 --max_eval_samples 3",
    "deepspeed-overflow": f"{BERT['qa']} --deepspeed in/deepspeed.json",
    "reports": f"{BERT['qa']} --eval_steps 2 --logging_steps 2 --report_to tensorboard "
    "--csv_monitor --wall_clock_breakdown",
    "one-cycle": f"{SPAN_IDS} --scheduler.type OneCycle --scheduler.params.cycle_min_lr 1e-4 "
    "--scheduler.params.cycle_max_lr 1e-2 --scheduler.params.cycle_first_step_size 2",
}
REFUSED = {
    "config": "in/malformed.json",
    "value": f"{SPAN_IDS} --learning_rate -1",
    "file": f"{SPAN_IDS} --train_file in/absent.jsonl",
    "task": f"{model('bert')} {T5_TASKS['seq2seq']}",
    "memory": f"{SPAN_IDS} --device_memory_limit 8KiB",
    "checkpoint": f"{SPAN_IDS} --resume_from_checkpoint in/bert",
}


def rounding_of(name: str, flags: str) -> float:
    """These tasks' heads read only some rows, and the release ran its last layer on all of them."""
    if "--task mlm" not in flags and "classification" not in name:
        return 0
    return 1e-2 if "--fp" in flags or "--bf16" in flags else 1e-5


def training_case(name: str, flags: str, *, whole_path: bool = False) -> Case:
    """Trains, evaluates, predicts and resumes. `whole_path` adds the other commands and files."""
    run, rounding = f"{COMMON} {STEPS} {flags}", rounding_of(name, flags)
    if rounding and "--optim" not in flags:
        # With the usual epsilon, a gradient that rounds to the other side of 0 costs a whole step.
        run += " --adam_epsilon 1e-4"
    commands = {"train": f"{run} --token_cache_dir tokens --output_dir out"}
    resume = f"{run} --token_cache_dir stored-tokens --output_dir resumed"
    reopen = {"resume": f"{resume} --resume_from_checkpoint true"}
    if whole_path:
        commands["plan"] = f"plan {run}"
        commands["tokenize"] = f"tokenize {run} --token_cache_dir tokens"
        rerun = f"{run} --token_cache_dir tokens --save_strategy no --max_steps 2"
        reopen["model"] = f"{rerun} --config_name null --model_name_or_path stored --output_dir m"
        reopen["tokens"] = f"{rerun} --train_file stored-tokens/*-train.* --output_dir t"
    return Case(name, commands, reopen, rounding=rounding)


def task_cases() -> Iterator[Case]:
    """Every task of every family, on text."""
    encoders = ["bert", "distilbert", "roberta", "xlm-roberta", "electra"]
    pairs = [*product(encoders, ENCODER_TASKS.items())]
    pairs += product(["t5", "flan-t5", "mt5"], T5_TASKS.items())
    for index, (family, (task, flags)) in enumerate(pairs):
        # Shifting by one for each family gives every task each precision.
        precision = list(PRECISIONS)[(index + 2 * (index // 3)) % (4 if family in encoders else 3)]
        settings = f"{model(family)} {flags} {PRECISIONS[precision]}"
        yield training_case(f"task-{task}-{family}-{precision}", settings, whole_path=True)


def memory_cases() -> Iterator[Case]:
    """Every memory setting with a span head, a tied word table and T5, in changing precisions."""
    workloads = {"bert": SPAN_IDS, "mlm": BERT["mlm"], "t5": TARGET_IDS}
    schedules = cycle(SCHEDULES)
    for row, (memory, memory_flags) in enumerate(MEMORY.items()):
        for column, (workload, flags) in enumerate(workloads.items()):
            precision = list(PRECISIONS)[(row + column) % (3 if workload == "t5" else 4)]
            settings = f"{flags} {memory_flags} {PRECISIONS[precision]} {next(schedules)}"
            yield training_case(f"memory-{memory}-{workload}-{precision}", settings)


def optimizer_cases() -> Iterator[Case]:
    """Every optimizer on the device, on the host and split between them."""
    places = {"plain": SPAN_IDS, "host_optimizer": TARGET_IDS, "ratio": T5["span_corruption"]}
    for row, (optimizer, optimizer_flags) in enumerate(OPTIMIZERS.items()):
        for column, (memory, flags) in enumerate(places.items()):
            precision = list(PRECISIONS)[(row + column) % 3]
            settings = f"{flags} {optimizer_flags} {MEMORY[memory]} {PRECISIONS[precision]}"
            yield training_case(f"optimizer-{optimizer}-{memory}-{precision}", settings)


def rank_cases() -> Iterator[Case]:
    """Every ZeRO stage over two ranks. These are few, as MPI takes long to start."""
    stages = [
        f"{SPAN_IDS} {MEMORY['accumulation']}",
        f"{TARGET_IDS} {OPTIMIZERS['adafactor']} --bf16",
        f"{BERT['qa']} {MEMORY['host_accumulation']} {PRECISIONS['fp16']}",
        f"{T5['span_corruption']} {OPTIMIZERS['lamb']} {MEMORY['recompute']} --bf16",
    ]
    for stage, flags in enumerate(stages):
        case = training_case(f"ranks-zero{stage}", f"{flags} --zero_optimization.stage {stage}")
        yield replace(case, ranks=2)


def command_cases() -> Iterator[Case]:
    plans = {name: f"plan {COMMON} {SPAN_IDS} --fp16 {flags}" for name, flags in MEMORY.items()}
    for stage in range(4):
        plans[f"zero{stage}"] = f"{plans['plain']} --gpus 4 --zero_optimization.stage {stage}"
    plans["limited"] = f"plan {COMMON} {SPAN_IDS} --device_memory_limit 600KiB"
    yield Case("command-plan", plans)
    scores = {"squad": "in/squad-dev.json", "squad2": "in/squad2-dev.jsonl"}
    yield Case(
        "command-score",
        {name: f"score {data} in/guesses-dev.json" for name, data in scores.items()},
    )
    sweep = f"sweep {COMMON} --config_name in/bert --task qa {WINDOWS} --output_dir out"
    yield Case("command-sweep", {"sweep": f"{sweep} --batch_sizes 2 --strategies offload"})
    epochs = "--num_train_epochs 1.5 --save_strategy epoch --eval_strategy epoch --save_only_model"
    yield Case("command-epochs", {"train": f"{COMMON} {SPAN_IDS} {epochs} --output_dir out"})
    for name, flags in REFUSED.items():
        yield Case(f"refused-{name}", {"train": f"{COMMON} {flags} --output_dir out"}, exit_code=2)


def all_cases() -> list[Case]:
    options = [training_case(f"option-{name}", flags) for name, flags in OPTIONS.items()]
    matrix = [*task_cases(), *memory_cases(), *optimizer_cases(), *rank_cases()]
    return [*matrix, *options, *command_cases()]
