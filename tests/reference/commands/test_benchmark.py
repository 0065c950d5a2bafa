"""The benchmark and its peers, on the CPU with tiny models. No test here asks for a speed."""

import dataclasses
import importlib
import json
import os
import shlex
import sys
from unittest import mock

import pytest
import torch
from conftest import BUILD, ROOT
from labelled_runs import make_tokenizer, write_rows

sys.path.insert(0, str(ROOT / "scripts"))

import benchmark
import benchmark_planner
from bench import inputs, rows, timing
from bench.peers import launch, training
from bench.peers.job import Job, warm_up_batches

SECONDS = 0.1
TINY_BERT = rows.bert(64, 1) | {"intermediate_size": 32}
TINY_T5 = rows.t5(1, 8, 16) | {"d_model": 8, "num_layers": 1}
LENGTHS = {"max_seq_length": 32, "max_source_length": 16, "max_target_length": 2}


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command on one row, whose model and batch are made tiny. Returns the row's line."""
    make_tokenizer("bert").save_pretrained(tmp_path / "tokenizer")
    vocabulary = make_tokenizer("bert").get_vocab()
    (tmp_path / "tokenizer/vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    answers = [{"text": "Paris", "answer_start": 0}]
    paragraphs = [
        {"context": "Paris" + " a" * i, "qas": [{"id": str(i), "question": q, "answers": answers}]}
        for i, q in enumerate(["the", "a", "of", "in", "to", "the a"])
    ]
    (tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    write_rows(tmp_path / "sst2.jsonl", [{"text": "a " * i, "label": i % 2} for i in range(1, 9)])
    flags = [f"--train={BUILD / 'train'}", f"--tokenizer={tmp_path / 'tokenizer'}"]
    flags += [f"--squad={tmp_path / 'squad.json'}", f"--sst2={tmp_path / 'sst2.jsonl'}"]

    def run_row(name, *more, status=0, guess_ms=5):
        row = rows.ROWS[name]
        if row is not rows.TOKENIZING:
            is_t5 = row.model["model_type"] == "t5"
            # Few processors have fast 16-bit matmuls.
            settings = {k: v for k, v in row.settings.items() if k not in ("fp16", "bf16")}
            settings |= {k: v for k, v in LENGTHS.items() if is_t5 != (k == "max_seq_length")}
            settings |= {"min_new_tokens": 2, "max_new_tokens": 2} if row.generates else {}
            settings |= {"doc_stride": 4} if name == "B" else {}
            tiny = {"model": TINY_T5 if is_t5 else TINY_BERT, "batch": 4, "guess_ms": guess_ms}
            row = dataclasses.replace(row, **tiny, settings=settings | {"device": "cpu"})
            monkeypatch.setitem(rows.ROWS, name, row)
        assert benchmark.main([name, *flags, f"--seconds={SECONDS}", *more]) == status
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return run_row


@pytest.fixture
def peers_in_this_process(monkeypatch):
    """Each process would spend ten seconds on importing PyTorch."""

    def run_program(command, *_):
        with open(command[-1]) as file:
            return importlib.import_module(command[-2]).time_job(Job(**json.load(file)))

    monkeypatch.setattr(launch, "run_command", run_program)


@pytest.mark.parametrize("name", ["B", "G", "L", "N-beams", "R", "S", "T", "U"])
def test_a_peer_is_timed_for_at_least_as_long(name, run, peers_in_this_process):
    line = run(name, "--peers", "--eager")
    assert line["peer"]["timed_seconds"] >= line["timed_seconds"] >= SECONDS
    assert line["peer"]["batch"] == line["batch"] == 4
    key = "batch_ms" if name == "N-beams" else "step_ms"
    assert line["speedup"] == pytest.approx(line["peer"][key] / line[key], rel=0.05, abs=0.01)


def test_deepspeed_steps_once_for_all_micro_batches(run, peers_in_this_process, monkeypatch):
    """Without offload and shared memory, whose kernels DeepSpeed takes minutes to compile."""
    monkeypatch.setitem(
        rows.PEERS, "F-4", rows.Peer("deepspeed", {"zero_optimization": {"stage": 2}})
    )
    with mock.patch.dict(os.environ, DS_ACCELERATOR="cpu"):
        comm = importlib.import_module("deepspeed.comm.torch")
        monkeypatch.setattr(comm, "build_shm_op", lambda: None)
        monkeypatch.setattr(training, "time_training", mock.Mock(wraps=training.time_training))
        assert run("F-4", "--peers")["peer"]["timed_seconds"] >= SECONDS
        torch.distributed.destroy_process_group()
    engine = training.time_training.call_args.args[1].engine
    assert engine.micro_steps == 4 * engine.global_steps > 0


def test_a_peer_runs_in_its_own_process(run):
    assert run("J", "--peers")["peer"].keys() == {"engine", "seconds"}


def test_a_missing_package_or_peer_is_skipped(run, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "deepspeed")
    assert run("C", "--peers")["peer"]["skipped"] == "deepspeed is not installed"
    assert run("A-turing", "--peers")["peer"] == {"skipped": "this row has no peer"}


def test_the_lora_peer_trains_only_adapters_and_the_head():
    config = rows.LORA | rows.BF16 | {"device": "cpu", "task": "qa"}
    model = training.make_model(Job("eager", TINY_BERT, config, "", 1, 1, SECONDS))
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert sum("lora_" in name for name in trained) == 2 * 6
    assert sum("qa_outputs" in name for name in trained) == len(trained) - 2 * 6 == 2
    for name, parameter in model.named_parameters():
        assert parameter.dtype == (torch.float32 if name in trained else torch.bfloat16)


def test_a_peer_warms_up_on_each_shape():
    def widths(device, *widths):
        job = Job("eager", {}, {"device": device}, "", 1, 1, SECONDS)
        batches = [[[{"input_ids": torch.zeros(1, width)}]] for width in widths]
        return [batch[0][0]["input_ids"].shape[1] for batch in warm_up_batches(job, batches)]

    assert widths("cuda", 8, 16, 8, 24, 32, 16) == [8, 16, 24, 32]
    assert widths("cuda", 8, 8) == widths("cpu", 8, 16) == [8, 8, 8]


def test_any_command_can_be_a_peer(run):
    command = shlex.join(["printf", r'starting\n{"step_ms": 1e6}\n7\n'])
    line = run("A", f"--peer=A={command}")
    assert line["peer"] == {"command": command, "step_ms": 1e6}
    assert line["speedup"] == pytest.approx(1e6 / line["step_ms"], abs=0.01)
    assert launch.speedup({"batch": 8, "step_ms": 2}, {"batch": 2, "step_ms": 3}) == 6
    assert run("A", "--peer=A=true")["peer"].keys() == {"command", "wall_seconds"}


@pytest.mark.parametrize("command", ["false", "./no-such-program"])
def test_a_failed_peer_leaves_our_figures(command, run):
    line = run("A", f"--peer=A={command}", status=1)
    assert line["failed"].startswith("the peer: ")
    assert "step_ms" in line


@pytest.mark.parametrize("name", ["A", "N"])
@pytest.mark.parametrize("flags", [[], ["--under=env"]], ids=["stopped", "profiled"])
def test_a_guess_that_is_far_too_high_still_gives_figures(name, flags, run):
    line = run(name, *flags, guess_ms=1e6)
    assert line["timed_seconds"] >= SECONDS or (flags and name == "N")
    assert 0 < line["device_gib"] < 1


def test_timed_steps_follow_warm_up_and_fill_the_time_in_equal_rounds():
    log = [{"step": i + 1, "step_ms": 125} for i in range(86)]
    assert [step["step"] for step in timing.timed_steps(log, 10)] == list(range(5, 86))
    assert timing.timed_steps(log[:-1], 10) == []


def test_random_sequences_do_not_repeat():
    ids = inputs.RandomIds()
    sequences = [tuple(json.loads(ids.take(512))) for _ in range(3 * inputs.POOL // 512)]
    assert len(set(sequences)) == len(sequences)
    assert {len(sequence) for sequence in sequences} == {512}


def test_reused_sweeps_list_what_a_fresh_sweep_would(tmp_path):
    options = benchmark.parse_options(["A", f"--train={BUILD / 'train'}"])
    settings = {"device": "cpu", "max_seq_length": 256} | rows.AUTO
    row = rows.Row(TINY_BERT | {"hidden_size": 8, "num_hidden_layers": 2}, 4, 0, settings)
    config = inputs.write_config(row, options, tmp_path)
    inputs.write_random_tokens(tmp_path / "tokens.jsonl", 8, json.loads(config.read_text()))
    sweeps = benchmark_planner.Sweeps(options, config, row.batch)
    assert len(sweeps.step_times(2**30)) == 7
    limit = next(r["device_bytes"] for r in sweeps.rows if r["strategy"] == "accumulation") - 1
    assert "accumulation" in sweeps.step_times(limit)
    fresh = sweeps.run("--device_memory_limit", limit)
    plans = [{(r["strategy"], r["device_bytes"]) for r in found} for found in (sweeps.rows, fresh)]
    assert plans[0] == plans[1]
