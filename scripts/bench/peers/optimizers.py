"""A training step around a loss: backward, clipping and AdamW, by PyTorch or by DeepSpeed.

Both take a list of micro-batches, and can say afterwards whether every step was a real one."""

import os
from collections.abc import Callable
from typing import Any

import torch

from bench.peers.job import Job
from bench.rows import Settings


class PyTorchStep:
    """Mixed precision as Hugging Face's Trainer has it, with the fused optimizer."""

    def __init__(
        self, job: Job, model: torch.nn.Module, loss_of: Callable[[Any], torch.Tensor]
    ) -> None:
        self.job, self.loss_of = job, loss_of
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.parameters, job.config["learning_rate"], weight_decay=0, fused=True
        )
        fp16 = job.config.get("fp16") or {}
        self.first_scale = 2.0 ** fp16.get("initial_scale_power", 0)
        self.scaler = torch.amp.GradScaler(
            job.device, self.first_scale, growth_interval=10**9, enabled=bool(fp16)
        )

    def __call__(self, micro_batches: list[Any]) -> None:
        job = self.job
        for inputs in micro_batches:
            with torch.autocast(job.device, job.dtype, enabled=job.dtype != torch.float32):
                self.loss = self.loss_of(inputs) / len(micro_batches)
            self.scaler.scale(self.loss).backward()
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def all_applied(self) -> bool:
        return bool(self.loss.isfinite() and self.scaler.get_scale() == self.first_scale)


def deepspeed_config(job: Job) -> Settings:
    """The row's ZeRO settings, with pinned memory and overlapped copies."""
    zero = job.config["zero_optimization"]
    pinned = {key: zero[key] | {"pin_memory": True} for key in zero if key.startswith("offload_")}
    buckets = {"reduce_bucket_size": 2 * 10**8, "allgather_bucket_size": 2 * 10**8}
    return {
        "train_batch_size": job.batch,
        "gradient_accumulation_steps": job.micro_batches,
        "gradient_clipping": 1.0,
        "fp16": job.config.get("fp16", {}),
        "bf16": {"enabled": job.dtype == torch.bfloat16},
        "zero_optimization": zero | pinned | buckets | {"overlap_comm": True},
        "optimizer": {
            "type": "AdamW",
            "params": {"lr": job.config["learning_rate"], "torch_adam": not pinned},
        },
    }


class DeepSpeedStep:
    def __init__(self, job: Job, model: torch.nn.Module) -> None:
        os.environ.update(DS_ACCELERATOR=job.device, RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
        import deepspeed  # It reads those variables, and no other peer needs it installed.

        backend = "nccl" if job.device == "cuda" else "gloo"
        store = torch.distributed.HashStore()  # One rank has nobody to meet.
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        self.engine = deepspeed.initialize(model=model, config=deepspeed_config(job))[0]

    def __call__(self, micro_batches: list[Any]) -> None:
        for inputs in micro_batches:
            self.loss = self.engine(**inputs).loss
            self.engine.backward(self.loss)
            self.engine.step()

    def all_applied(self) -> bool:
        return bool(self.loss.isfinite() and self.engine.skipped_steps == 0)
