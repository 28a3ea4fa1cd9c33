"""One of two processes that train a sharded model with and without a native plan: `python -m ... RANK STORE`."""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import lightning.pytorch as pl
import pytest
import torch
import torch.distributed as dist
import transformers as hf
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader
from transformers.distributed import DistributedConfig

import ctr.torch
from ctr.torch.runtime.objects import tensors_in
from tests.ctr.torch.blocks import WIDTH, Wide, seed
from tests.ctr.torch.gauge import most_allocated, start_profiler
from tests.ctr.torch.models import llama


def then_waiting(collective, *args, async_op=False, **kwargs):
    """The profiler would miss a buffer that gloo's thread is the last to let go of. The work holds some too."""
    work = collective(*args, async_op=True, **kwargs)
    work.wait()
    time.sleep(0.005)
    return work if async_op else None


class Gauge:
    def __init__(self):
        self.peaks = []

    def start(self, model, optimizer):
        tensors = [*model.parameters(), *model.buffers(), *tensors_in(list(optimizer.state.values()))]
        storages = {getattr(tensor, "to_local", tensor.detach)().untyped_storage() for tensor in tensors}
        self._resident = sum(storage.nbytes() for storage in storages)
        self._model, self._profiler = model, start_profiler()

    def stop(self):
        self.peaks.append(self._resident + most_allocated(self._profiler, self._model))

    @property
    def peak(self):
        """The first step has no state yet. Of the equal ones after it, one may still miss a buffer of gloo's."""
        return min(self.peaks[1:])


def weights_of(model):
    return [parameter.full_tensor() for parameter in model.parameters()]


def compare(name, run):
    """`run(budget)` gives the weights, the gauge and the plan."""
    expected, plain, _ = run(None)
    weights, gauge, plan = run(int(0.8 * plain.peak))
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    print(f"{name}: {gauge.peak / plan.budget:.3f} of the budget, and {plain.peak / plan.budget:.3f} without the plan")
    assert 0.97 * plan.measured_peak < gauge.peak <= (plan.measured_peak if plan.confirmed else plan.budget), plan
    assert plan.measured_peak <= plan.budget


def bare(way, budget):
    def built():
        seed(0)
        model = llama(layers=3)[0]
        model.config.use_cache = False
        return model

    def step(model):
        model(input_ids=tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    model, plan, gauge, mesh = built(), None, Gauge(), init_device_mesh("cpu", (2,))
    policy = MixedPrecisionPolicy(torch.bfloat16 if way == "bfloat16" else None)
    tokens = torch.randint(128, (4 + dist.get_rank(), 64), generator=torch.Generator().manual_seed(dist.get_rank()))
    if budget and way == "meta":
        with torch.device("meta"):
            meta = built()
        optimizer = torch.optim.AdamW(meta.parameters())
        plan = ctr.torch.plan(meta, partial(step, meta), budget, optimizer=optimizer, ranks=2, progress=False)
        plan.apply(model)
        fully_shard(meta.model.layers[0], mesh=mesh)  # Planning has left no trace of its own sharding.
    for unit in (*model.model.layers, model):
        fully_shard(unit, mesh=mesh, mp_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters())
    for number in range(4):
        # Before the first step or after it; one rank plans twice, so any communication would leave it waiting.
        for _ in range((1 + dist.get_rank()) * bool(budget and number == {"bare": 0, "bfloat16": 1}.get(way))):
            plan = ctr.torch.plan(model, partial(step, model), budget, optimizer=optimizer, native=True, progress=False)
            plan.apply(model)
        gauge.start(model, optimizer)
        step(model)
        optimizer.step()
        optimizer.zero_grad()
        gauge.stop()
    return weights_of(model), gauge, plan


def in_hugging_face(folder, accumulation, budget, workspace=0):
    """With a large `workspace` halfway through the layers, the middle batch of an update needs the most."""
    gauge = Gauge()

    class Watching(hf.TrainerCallback):
        def on_step_begin(self, args, state, control, model, optimizer, **_):
            gauge.start(model, optimizer)

        def on_step_end(self, *_, **__):
            gauge.stop()

    model = hf.LlamaForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(fsdp_size=2))
    if workspace:
        model.model.layers[3].mlp.register_full_backward_pre_hook(lambda *_: [torch.empty(workspace // 4)].clear())
    rows = [{"input_ids": (tokens := [(7 * n + i) % 128 for i in range(64)]), "labels": tokens} for n in range(72)]
    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": accumulation, "max_steps": 3}
    args = hf.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, save_strategy="no", **options)
    trainer = hf.Trainer(model, args, train_dataset=rows, callbacks=[Watching()])
    attached = budget and ctr.torch.attach(trainer, budget, costs="analytic")
    with pytest.warns(UserWarning, match="shards the model") if budget else warnings.catch_warnings():
        trainer.train()
    return weights_of(model), gauge, attached and attached.plan


class Sharding(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(Wide() for _ in range(8)))
        self.gauge = Gauge()

    def configure_model(self):
        for unit in (*self.layers, self.layers):
            fully_shard(unit, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        return self.layers(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Watching(pl.Callback):
    def on_train_batch_start(self, trainer, module, *_):
        module.gauge.start(module, trainer.optimizers[0])

    def on_train_batch_end(self, trainer, module, *_):
        module.gauge.stop()


def in_lightning(budget):
    seed(0)
    module, callbacks = Sharding(), [ctr.torch.BudgetCallback(budget)] if budget else []
    strategy = pl.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
    quiet = dict.fromkeys(("enable_progress_bar", "enable_model_summary", "enable_checkpointing", "logger"), False)
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, callbacks=[*callbacks, Watching()], **quiet
    )
    trainer.fit(module, DataLoader([torch.randn(256, WIDTH) for _ in range(6)], None))
    return weights_of(module), module.gauge, budget and callbacks[0].plan


def main(rank, store):
    os.environ |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ |= {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
    }  # The trainers ask for these, and find the group made.
    dist.init_process_group("gloo", rank=int(rank), world_size=2, store=dist.FileStore(store, 2))
    warnings.simplefilter("error", ctr.torch.BudgetWarning)
    for name in ("all_gather_single", "reduce_scatter_single", "all_gather_into_tensor", "reduce_scatter_tensor"):
        if hasattr(dist, name):
            mock.patch.object(dist, name, partial(then_waiting, getattr(dist, name))).start()
    for way in ("bare", "bfloat16", "meta"):
        compare(way, partial(bare, way))
    folder = Path(store).with_name(f"{Path(store).name}-model")
    if rank == "0":
        llama(layers=3)[0].save_pretrained(folder)
        llama(layers=8)[0].save_pretrained(folder / "deep")
    dist.barrier()
    for accumulation in (1, 3):
        compare(f"Trainer with {accumulation} batches", partial(in_hugging_face, str(folder), accumulation))
    _, gauge, plan = in_hugging_face(str(folder / "deep"), 3, "100%", workspace=2**24)
    assert gauge.peak <= plan.measured_peak, (gauge.peak, plan)
    compare("Lightning", in_lightning)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
