"""Training steps of a Hugging Face model: eager, compiled or under DeepSpeed, and with PEFT."""

from typing import Any

import torch
import transformers

from bench.peers.job import Job, measure, run_as_program
from bench.peers.optimizers import DeepSpeedStep, PyTorchStep
from bench.rows import Settings

# For each task, the model's class and PEFT's name for it.
HEADS = {
    "qa": (transformers.AutoModelForQuestionAnswering, "QUESTION_ANS"),
    "classification": (transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
    "seq2seq": (transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
}


def with_adapters(job: Job, model: torch.nn.Module) -> torch.nn.Module:
    """The frozen weights are kept in 16 bits, as Ballast keeps them."""
    import peft  # No other peer needs it installed.

    config = peft.LoraConfig(
        task_type=HEADS[job.config["task"]][1],
        r=job.config["lora_r"],
        lora_alpha=job.config["lora_alpha"],
        lora_dropout=job.config.get("lora_dropout", 0),
        target_modules=job.config["lora_target_modules"],
        modules_to_save=["qa_outputs"] if job.config["task"] == "qa" else None,
    )
    model = peft.get_peft_model(model.to(job.dtype), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return model


def make_model(job: Job) -> torch.nn.Module:
    config = job.model_config()
    config.use_cache = False
    with torch.device(job.device):
        model = HEADS[job.config["task"]][0].from_config(config).train()
    if job.config.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return with_adapters(job, model) if job.config.get("use_peft") else model


def collate(job: Job, examples: list[Settings], ragged: bool) -> Settings:
    """Sequences of one length get no mask, which lets PyTorch take its fastest attention."""

    def column(name: str) -> list[Any]:
        return [example[name] for example in examples]

    inputs = job.inputs(column("input_ids"), masked=ragged)
    if job.config["task"] == "qa":
        for name in ("start", "end"):
            inputs[f"{name}_positions"] = torch.tensor(column(name), device=job.device)
    elif job.config["task"] == "seq2seq":
        inputs["labels"] = job.padded(column("labels"), -100)
    else:
        inputs["labels"] = torch.tensor(column("labels"), device=job.device)
    return inputs


def limit_memory(job: Job) -> None:
    limit = job.config.get("device_memory_limit")
    if limit and job.device == "cuda":
        torch.cuda.empty_cache()
        whole = torch.cuda.get_device_properties().total_memory
        torch.cuda.set_per_process_memory_fraction(float(limit.removesuffix("GiB")) * 2**30 / whole)


def time_training(job: Job, step: PyTorchStep | DeepSpeedStep, batches: list[Any]) -> Settings:
    limit_memory(job)
    if job.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    result = measure(job, step, batches)
    if not step.all_applied():
        raise RuntimeError("a step was skipped, or the loss was not finite")
    return result


def time_job(job: Job) -> Settings:
    drawn, size = job.draw_batches(), job.batch // job.micro_batches
    ragged = len({len(example["input_ids"]) for batch in drawn for example in batch}) > 1
    batches = [
        [collate(job, batch[i : i + size], ragged) for i in range(0, job.batch, size)]
        for batch in drawn
    ]
    model = make_model(job)
    if job.engine == "deepspeed":
        return time_training(job, DeepSpeedStep(job, model), batches)
    forward = torch.compile(model, dynamic=ragged) if job.engine == "compiled" else model
    return time_training(job, PyTorchStep(job, model, lambda x: forward(**x).loss), batches)


if __name__ == "__main__":
    run_as_program(time_job)
