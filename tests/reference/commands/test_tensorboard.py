"""Our event files, as TensorBoard itself reads them."""

import json

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_models import LONGEST, Case, as_row, make_examples, make_model

STEPS, BATCH = 6, 2


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def test_tensorboard_reads_what_the_log_says(train, tmp_path):
    case = Case("bert", "classification")
    make_model(case).save_pretrained(tmp_path / "model")
    data = tmp_path / "data.jsonl"
    data.write_text("".join(json.dumps(as_row(e)) + "\n" for e in make_examples(case, 8)))
    output = train(
        model_name_or_path=tmp_path / "model",
        task=case.task,
        train_file=data,
        validation_file=data,
        max_seq_length=LONGEST,
        train_batch_size=BATCH,
        max_steps=STEPS,
        eval_strategy="steps",
        eval_steps=3,
        report_to="tensorboard",
        tensorboard={"enabled": True},
    )
    log = [json.loads(line) for line in (output / "log.jsonl").read_text().splitlines()]

    def logged(key, per_step=1):
        lines = [line for line in log if key in line and ("loss" in line or "eval_" in key)]
        return [(line["step"] * per_step, np.float32(line[key])) for line in lines]

    assert len(logged("loss")) == STEPS and len(logged("eval_loss")) >= 2
    by_step = scalars(output / "runs")
    for key in ("loss", "learning_rate", "grad_norm", "epoch"):
        assert by_step[f"train/{key}"] == logged(key), key
    for key in ("loss", "accuracy"):
        assert by_step[f"eval/{key}"] == logged(f"eval_{key}"), key

    by_sample = scalars(output / "DeepSpeedJobName")
    assert by_sample["Train/Samples/train_loss"] == logged("loss", BATCH)
    assert by_sample["Train/Samples/lr"] == logged("learning_rate", BATCH)
    assert by_sample["Eval/Samples/loss"] == logged("eval_loss", BATCH)
