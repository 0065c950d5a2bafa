"""Schedules, the loss scaler and the optimizers against DeepSpeed's own, on the CPU.

DeepSpeed takes minutes to compile its own optimizers on first use, so their cases run only with
BALLAST_DEEPSPEED_KERNELS=1. Each rule is always compared with PyTorch's or with its formula."""

import itertools
import json
import math
import os
import subprocess

import pytest
import torch
from conftest import BUILD

os.environ["DS_ACCELERATOR"] = "cpu"

from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.lion import DeepSpeedCPULion
from deepspeed.runtime import lr_schedules
from deepspeed.runtime.fp16 import loss_scaler

STEPS = 40
RATE = 2e-3
SHAPE = (96, 512)  # as in optimize.c


@pytest.fixture
def steps(train, tmp_path):
    """Trains a tiny BERT, and returns the lines of its log."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    model = tmp_path / "config.json"
    model.write_text(
        json.dumps({"model_type": "bert", "vocab_size": 50, "num_hidden_layers": 1} | sizes)
    )
    data = tmp_path / "spans.jsonl"
    rows = ({"input_ids": list(range(i, i + 9)), "start": i % 9, "end": 8} for i in range(1, 17))
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run_steps(**config):
        output = train(
            config_name=model,
            train_file=data,
            max_seq_length=16,
            doc_stride=4,
            train_batch_size=2,
            max_steps=STEPS,
            save_model=False,
            optimizer={"type": "Adam", "params": {"lr": RATE}},
            **config,
        )
        log = [json.loads(line) for line in (output / "log.jsonl").read_text().splitlines()]
        assert len(log) == STEPS
        return log

    return run_steps


WARMUP = {"warmup_num_steps": 7}
DECAY = WARMUP | {"total_num_steps": 30}
LINEAR = {"warmup_type": "linear"}
RANGE = {"lr_range_test_min_lr": 1e-4, "lr_range_test_step_size": 6}
CYCLE = {"cycle_min_lr": 1e-4, "cycle_max_lr": RATE, "cycle_first_step_size": 9}
AFTER_CYCLE = {"decay_step_size": 4, "decay_lr_rate": 0.3, "decay_mom_rate": 0.01}
SCHEDULES = [
    ("WarmupLR", {}),
    ("WarmupLR", WARMUP),
    ("WarmupLR", WARMUP | LINEAR | {"warmup_min_lr": 1e-4, "warmup_max_lr": RATE}),
    ("WarmupDecayLR", DECAY | {"warmup_max_lr": RATE}),
    ("WarmupDecayLR", DECAY | LINEAR | {"warmup_min_lr": 1e-4, "warmup_max_lr": RATE}),
    ("WarmupCosineLR", DECAY),
    ("WarmupCosineLR", DECAY | LINEAR | {"warmup_min_ratio": 0.1, "cos_min_ratio": 0.05}),
    ("LRRangeTest", RANGE),
    ("LRRangeTest", RANGE | {"lr_range_test_step_rate": 3, "lr_range_test_staircase": True}),
    ("OneCycle", CYCLE),
    ("OneCycle", CYCLE | AFTER_CYCLE | {"cycle_second_step_size": 14}),
    ("OneCycle", CYCLE | {"cycle_first_stair_count": 3, "cycle_second_stair_count": 2}),
]


def rates_of(kind, params, log):
    """As DeepSpeed's engine drives a scheduler: it steps after each update that is applied."""
    optimizer = torch.optim.Adam([torch.zeros(1)], lr=RATE)
    scheduler = getattr(lr_schedules, kind)(optimizer, **params)
    for line in log:
        yield optimizer.param_groups[0]["lr"]
        if not line["skipped"]:
            scheduler.step()


@pytest.mark.parametrize(("kind", "params"), SCHEDULES)
def test_schedule(steps, measured, kind, params):
    log = steps(scheduler={"type": kind, "params": params})
    want = list(rates_of(kind, params, log))
    for line, rate in zip(log, want, strict=True):
        assert measured("rate", abs(line["learning_rate"] - rate) / max(rate, 1e-6)) <= 1e-12


@pytest.mark.parametrize(("hysteresis", "consecutive"), [(1, False), (2, False), (3, True)])
def test_loss_scaler(steps, monkeypatch, hysteresis, consecutive):
    """A short window keeps the scale at the edge of overflow. DeepSpeed is told of each one."""
    fp16 = {"enabled": True, "initial_scale_power": 18, "loss_scale_window": 2}
    fp16 |= {"hysteresis": hysteresis, "consecutive_hysteresis": consecutive}
    log = steps(fp16=fp16, scheduler={"type": "WarmupLR", "params": WARMUP})
    monkeypatch.setattr(loss_scaler.dist, "get_rank", lambda: 1)  # only rank 0 talks
    scaler = loss_scaler.DynamicLossScaler(2.0**18, 2, 1, hysteresis, consecutive)
    want = []
    for line in log:
        want.append(scaler.cur_scale)
        scaler.update_scale(line["skipped"])
    assert [line["loss_scale"] for line in log] == want
    assert {b / a for a, b in itertools.pairwise(want)} == {0.5, 1, 2}
    rates = list(rates_of("WarmupLR", WARMUP, log))
    assert [line["learning_rate"] for line in log] == pytest.approx(rates, rel=1e-12, abs=1e-18)


class Lamb(torch.optim.Optimizer):
    """DeepSpeed has LAMB only for CUDA. This is its formula, as docs/optimizers.md gives it."""

    def __init__(self, parameters, **given):
        usual = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0, "bias_correction": True}
        usual |= {"max_coeff": 10, "min_coeff": 0.01, "eps_inside_sqrt": False}
        super().__init__(parameters, usual | given)
        self.t = self.m = self.v = 0

    def step(self):
        group = self.param_groups[0]
        (weights,), (beta1, beta2), eps = group["params"], group["betas"], group["eps"]
        p, g = weights.double(), weights.grad.double()
        self.t += 1
        self.m = beta1 * self.m + (1 - beta1) * g
        self.v = beta2 * self.v + (1 - beta2) * g * g
        divisor = (self.v + eps).sqrt() if group["eps_inside_sqrt"] else self.v.sqrt() + eps
        u = self.m / divisor + group["weight_decay"] * p
        rate = group["lr"] * (p.norm() / u.norm()).clamp(group["min_coeff"], group["max_coeff"])
        if group["bias_correction"]:
            rate *= math.sqrt(1 - beta2**self.t) / (1 - beta1**self.t)
        weights.copy_(p - rate * u)


class Lion(torch.optim.Optimizer):
    """By its formula, likewise."""

    def __init__(self, parameters, **given):
        super().__init__(parameters, given)
        self.m = 0

    def step(self):
        group = self.param_groups[0]
        (p,), (beta1, beta2) = group["params"], group["betas"]
        direction = (beta1 * self.m + (1 - beta1) * p.grad.double()).sign()
        p -= group["lr"] * (direction + group["weight_decay"] * p)
        self.m = beta2 * self.m + (1 - beta2) * p.grad.double()


def plain_cpu_adam(parameters, adam_w_mode, **params):
    return DeepSpeedCPUAdam(parameters, adamw_mode=adam_w_mode, **params)


def torch_adam(parameters, adam_w_mode=True, **params):
    """What DeepSpeed's key of this name chooses."""
    return (torch.optim.AdamW if adam_w_mode else torch.optim.Adam)(parameters, **params)


def compiled(*case):
    wanted = os.environ.get("BALLAST_DEEPSPEED_KERNELS") == "1"
    reason = "set BALLAST_DEEPSPEED_KERNELS=1 to compile DeepSpeed's optimizers"
    return pytest.param(*case, marks=pytest.mark.skipif(not wanted, reason=reason))


DECAYS = {"weight_decay": 0.1}
TUNED = DECAYS | {"betas": [0.8, 0.95], "eps": 1e-4}
OPTIMIZERS = [
    compiled("Adam", {}, DeepSpeedCPUAdam),
    compiled("Adam", TUNED | {"adam_w_mode": False}, plain_cpu_adam),
    compiled("AdamW", TUNED, DeepSpeedCPUAdam),
    compiled("AdamW", DECAYS | {"bias_correction": False}, DeepSpeedCPUAdam),
    compiled("Lion", {}, DeepSpeedCPULion),
    compiled("Lion", DECAYS | {"betas": [0.8, 0.95]}, DeepSpeedCPULion),
    compiled("Adagrad", {}, DeepSpeedCPUAdagrad),
    ("Adam", TUNED, torch_adam),
    ("Adam", TUNED | {"adam_w_mode": False}, torch_adam),
    ("Lion", DECAYS | {"betas": [0.8, 0.95]}, Lion),
    # With decay DeepSpeed has two Adagrads. Ours is the one that it runs without offload.
    ("Adagrad", DECAYS | {"eps": 1e-4}, torch.optim.Adagrad),
    ("Lamb", {}, Lamb),
    ("Lamb", TUNED | {"bias_correction": False, "eps_inside_sqrt": True}, Lamb),
    ("Lamb", {"max_coeff": 0.02}, Lamb),
    ("Lamb", {"min_coeff": 0.5}, Lamb),
]


def check_optimizer(folder, measured, kind, params, reference, schedule=None):
    """Every other gradient is long enough to be clipped."""
    torch.manual_seed(0)
    start = 0.05 * torch.randn(SHAPE)
    gradients = [torch.randn(SHAPE) * (0.02 if i % 2 else 0.002) for i in range(24)]
    params = params | {"lr": RATE}
    config = {"optimizer": {"type": kind, "params": params}}
    if schedule:
        config["scheduler"] = {"type": "OneCycle", "params": schedule}
    (folder / "config.json").write_text(json.dumps(config))
    done = subprocess.run(
        [BUILD / "tests/reference/optimize", folder / "config.json"],
        input=torch.stack([start, *gradients]).numpy().tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    )
    ours = torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).view(-1, *SHAPE)

    weights = start.clone()
    optimizer = reference([weights], **params)
    scheduler = schedule and lr_schedules.OneCycle(optimizer, **schedule)
    for got, gradient in zip(ours, gradients, strict=True):
        weights.grad = gradient / max(1, gradient.double().norm().item() + 1e-6)
        optimizer.step()
        if scheduler:
            scheduler.step()
        # Of the way that the weights have moved, which is far stricter than of the weights.
        error = (got - weights).norm() / (weights - start).norm()
        assert measured("optimizer", error.item()) <= 1e-4


@pytest.mark.parametrize(("kind", "params", "reference"), OPTIMIZERS)
def test_optimizer(tmp_path, measured, kind, params, reference):
    check_optimizer(tmp_path, measured, kind, params, reference)


@pytest.mark.parametrize("reference", [torch_adam, compiled(DeepSpeedCPUAdam)])
def test_one_cycle_moves_the_betas(tmp_path, measured, reference):
    check_optimizer(tmp_path, measured, "AdamW", DECAYS, reference, CYCLE | AFTER_CYCLE)
