"""Each family and task against PyTorch: loss, gradients, logits, training and saved folders."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import (
    CASES,
    HEADS,
    LONGEST,
    Case,
    as_row,
    forward,
    loss_and_gradients,
    make_examples,
    make_model,
    mean_loss,
    parameters,
)

TOLERANCE = 1e-4
each_case = pytest.mark.parametrize("case", CASES, ids=str)


def saved_model(case, folder, **options):
    model = make_model(case)
    model.save_pretrained(folder, **options)
    return model


def error(got, want):
    got = torch.as_tensor(got, dtype=torch.float64).flatten()
    return ((got - want.flatten()).norm() / want.norm()).item()


def loss_error(got, want):
    return abs(got - want) / abs(want)


def joined(gradients, names):
    return torch.cat([torch.as_tensor(gradients[name], dtype=torch.float64) for name in names])


def without_gradient(exact):
    """The tensors that the loss does not depend on, such as key biases."""
    whole = joined(exact, exact).norm()
    return {name for name, gradient in exact.items() if gradient.norm() < 1e-9 * whole}


def check_gradients(ours, model, examples, measured, losses=("loss", "eval_loss"), **options):
    loss, gradients = loss_and_gradients(model, examples, torch.float32, **options)
    _, exact = loss_and_gradients(model, examples, torch.float64, **options)
    for key in losses:
        assert measured("loss", loss_error(ours[key], loss)) < TOLERANCE, key
    assert ours["gradients"].keys() == gradients.keys()

    idle = without_gradient(exact)
    for name, gradient in ours["gradients"].items():
        if name in idle:
            assert torch.tensor(gradient).norm() < 1e-6 * joined(exact, exact).norm(), name
        else:
            assert error(gradients[name], exact[name]) < TOLERANCE / 3, f"ill-conditioned: {name}"
            assert measured("gradient", error(gradient, gradients[name])) < TOLERANCE, name


def check_head_output(case, ours, model, examples):
    with torch.no_grad():
        outputs = [forward(model, example) for example in examples]
    if case.writes_text:
        assert ours["output"] == []
    elif case.head == "mlm":
        best = [o.logits[0, e["masked"]].argmax(-1) for o, e in zip(outputs, examples, strict=True)]
        assert ours["output"] == torch.cat(best).tolist()
    else:
        if case.head == "qa":
            logits = torch.cat([torch.cat([o.start_logits, o.end_logits]).T for o in outputs])
        else:
            logits = torch.cat([o.logits.view(1, -1) for o in outputs])
        got = torch.tensor(ours["output"]).view(-1, ours["stride"])[:, : logits.shape[1]]
        assert error(got, logits) < TOLERANCE


@each_case
def test_fp32_matches_pytorch(case, one_batch, measured, tmp_path):
    model = saved_model(case, tmp_path)
    examples = make_examples(case, 5)
    ours = one_batch(tmp_path, case.task, examples, logit_bytes=1)
    check_gradients(ours, model, examples, measured)
    check_head_output(case, ours, model, examples)


@each_case
@pytest.mark.parametrize(
    ("precision", "dtype", "scale"),
    [("fp16", torch.float16, 256), ("bf16", torch.bfloat16, 1)],
    ids=["fp16", "bf16"],
)
def test_16_bit_errors_are_within_twice_pytorchs(
    case, precision, dtype, scale, one_batch, measured, tmp_path
):
    model = saved_model(case, tmp_path)
    examples = make_examples(case, 8)
    ours = one_batch(tmp_path, case.task, examples, precision, loss_scale=scale)
    loss, exact = loss_and_gradients(model, examples, torch.float64)
    _, theirs = loss_and_gradients(model, examples, dtype, scale)

    assert ours["loss"] == pytest.approx(loss, rel=torch.finfo(dtype).eps)

    # The whole gradient, and each module's. A bias goes with its weight, as alone it may be one
    # number that either side hits by luck. With ReLU only the whole is a fair test: a module's
    # error then depends on which few units the rounding tips over the corner.
    groups = {"whole": sorted(exact.keys() - without_gradient(exact))}
    if case.family not in ("bert-relu", "t5"):
        for name in groups["whole"]:
            groups.setdefault(name.rsplit(".", 1)[0], []).append(name)
    for group, names in groups.items():
        want = joined(exact, names)
        ratio = error(joined(ours["gradients"], names), want) / error(joined(theirs, names), want)
        kind = "whole" if group == "whole" else "module"
        assert measured(f"{precision} error over PyTorch's, {kind}", ratio) <= 2, group


@pytest.mark.parametrize("case", [Case("bert", "classification"), Case("t5", "seq2seq")], ids=str)
def test_label_smoothing_matches_pytorch(case, one_batch, measured, tmp_path):
    def smoothed_loss(model, examples):
        logits = [forward(model, example).logits.flatten(0, -2) for example in examples]
        labels = [torch.tensor(as_row(example)["labels"]).flatten() for example in examples]
        return torch.nn.functional.cross_entropy(
            torch.cat(logits), torch.cat(labels), label_smoothing=0.1
        )

    model = saved_model(case, tmp_path)
    examples = make_examples(case, 4)
    ours = one_batch(tmp_path, case.task, examples, label_smoothing=0.1)
    check_gradients(ours, model, examples, measured, loss_of=smoothed_loss)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sharded_16_bit_folders_load(dtype, one_batch, measured, tmp_path):
    case = Case("flan-t5", "seq2seq")
    model = make_model(case).to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    examples = make_examples(case, 3)
    check_gradients(one_batch(tmp_path, case.task, examples), model, examples, measured)


@pytest.mark.parametrize("family", ["t5", "flan-t5"])
def test_t5_loads_with_every_copy_of_its_table_but_shared(family, one_batch, measured, tmp_path):
    case = Case(family, "seq2seq")
    model = saved_model(case, tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = load_file(path) | {k: v.clone() for k, v in model.state_dict().items()}
    del tensors["shared.weight"]
    path.unlink()
    save_file(tensors, path)
    examples = make_examples(case, 3)
    check_gradients(one_batch(tmp_path, case.task, examples), model, examples, measured)


def train_in_pytorch(model, batches, rate, decay, epsilon=1e-8, loss_of=mean_loss):
    def decays(name, parameter):
        return parameter.dim() > 1 and "relative_attention_bias" not in name

    groups = [
        {"params": [p for n, p in model.named_parameters() if decays(n, p)], "weight_decay": decay},
        {"params": [p for n, p in model.named_parameters() if not decays(n, p)], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, eps=epsilon)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


@each_case
def test_ten_steps_match_pytorch_and_load_back(case, train, measured, tmp_path):
    steps, size, rate, decay = 10, 3, 1e-3, 0.1
    model = saved_model(case, tmp_path / "model")
    examples = make_examples(case, steps * size)
    data = tmp_path / "train.jsonl"
    data.write_text("".join(json.dumps(as_row(example)) + "\n" for example in examples))
    output = train(
        model_name_or_path=tmp_path / "model",
        task=case.task,
        train_file=data,
        do_train=True,
        # Span corruption's targets may be about a fifth as long as its sources.
        max_seq_length=5 * LONGEST if case.head == "span_corruption" else case.longest,
        **({"max_target_length": LONGEST} if case.head == "seq2seq" else {}),
        per_device_train_batch_size=size,
        max_steps=steps,
        learning_rate=rate,
        lr_scheduler_type="constant",
        weight_decay=decay,
        dropout=0,
        shuffle=False,
    )

    idle = without_gradient(loss_and_gradients(model, examples[:size], torch.float64)[1])
    batches = [examples[i : i + size] for i in range(0, len(examples), size)]
    losses = train_in_pytorch(model, batches, rate, decay)
    log = [json.loads(line) for line in (output / "log.jsonl").read_text().splitlines()]
    for line, loss in zip(log, losses, strict=True):
        assert measured("loss", loss_error(line["loss"], loss)) < TOLERANCE, line["step"]

    ours, report = HEADS[case.head].from_pretrained(output, output_loading_info=True)
    assert not any(report.values()), report
    assert ours.config.architectures == [type(model).__name__]
    weights = parameters(ours)
    assert weights.keys() == parameters(model).keys()
    for name, parameter in parameters(model).items():
        if name not in idle:
            assert measured("weights", error(weights[name], parameter)) < TOLERANCE, name
    want = mean_loss(model, batches[0]).item()
    assert mean_loss(ours, batches[0]).item() == pytest.approx(want, rel=TOLERANCE)
