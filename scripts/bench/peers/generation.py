"""Hugging Face's `generate` on a batch of sources."""

import torch
import transformers

from bench.peers.job import Job, measure, run_as_program
from bench.rows import Settings


def time_job(job: Job) -> Settings:
    with torch.device(job.device):
        model = transformers.AutoModelForSeq2SeqLM.from_config(job.model_config(), dtype=job.dtype)
    model.eval()
    search = {key: job.config[key] for key in ("num_beams", "min_new_tokens", "max_new_tokens")}
    batches = [job.inputs([line["input_ids"] for line in batch]) for batch in job.draw_batches()]
    return measure(job, lambda inputs: model.generate(**inputs, **search), batches, "batch_ms")


if __name__ == "__main__":
    run_as_program(time_job)
