"""Training steps of sentence-transformers on pairs, with the other pairs as negatives."""

import tempfile

import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses

from bench.peers.job import Job, run_as_program
from bench.peers.optimizers import PyTorchStep
from bench.peers.training import time_training
from bench.rows import Settings


def make_model(job: Job) -> SentenceTransformer:
    """A folder with a plain encoder is given mean pooling, as it is in Ballast."""
    with tempfile.TemporaryDirectory() as folder:
        config = job.model_config()
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        tokenizer = transformers.BertTokenizer.from_pretrained(job.config["tokenizer_name"])
        tokenizer.save_pretrained(folder)
        return SentenceTransformer(folder, device=job.device).train()


def collate(job: Job, pairs: list[Settings]) -> list[Settings]:
    questions = [pair["input_ids"][: pair["text_starts"][1]] for pair in pairs]
    paragraphs = [pair["input_ids"][pair["text_starts"][1] :] for pair in pairs]
    return [job.inputs(questions), job.inputs(paragraphs)]


def time_job(job: Job) -> Settings:
    model = make_model(job)
    if mini_batch := job.config.get("mini_batch_size"):
        loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=mini_batch)
    else:
        loss = losses.MultipleNegativesRankingLoss(model)
    # The model adds its results to the features that it is given, so it gets copies.
    step = PyTorchStep(job, model, lambda texts: loss([dict(text) for text in texts], None))
    return time_training(job, step, [[collate(job, pairs)] for pairs in job.draw_batches()])


if __name__ == "__main__":
    run_as_program(time_job)
