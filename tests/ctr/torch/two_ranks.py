"""One of two processes that train with and without a plan, and compare: `python -m ... RANK STORE PLAN`."""

import sys
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import ctr.torch
from ctr.torch.runtime.schedule import ModuleScheme, StepSchedule
from tests.ctr.torch.blocks import WIDTH, Normalised, seed, stack
from tests.ctr.torch.loops import euler, layers, recurrent
from tests.ctr.torch.training import counting_forwards, counting_replays, step_peak


def shard(model, inner=False):
    mesh = init_device_mesh("cpu", (2,))
    for module in (*(block.up for block in model.blocks if inner), *model.blocks, *model.others, model):
        fully_shard(module, mesh=mesh)
    return model


def train(wrap, plan, apply_first=True):
    model, _ = stack(Normalised)
    if plan and apply_first:
        plan.apply(model)
    wrapped = wrap(model)
    if plan and not apply_first:
        plan.apply(wrapped)
    optimizer = torch.optim.AdamW(wrapped.parameters())
    seed(dist.get_rank())
    with counting_replays() as replays, counting_forwards(model) as forwards:
        for _ in range(3):
            wrapped(torch.randn(256, WIDTH)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert set(forwards.values()) == {3}
    state = {name: getattr(tensor, "full_tensor", tensor.clone)() for name, tensor in model.state_dict().items()}
    return state, len(replays)


def check_planning_on_the_wrapped_model(rank):
    """The ranks plan differently, and one of them twice, so any communication would leave the other waiting."""
    plans = []

    def wrap_and_plan(model):
        wrapped = DistributedDataParallel(model)
        for budget in ["80%", "min"][: rank + 1]:
            plans.append(ctr.torch.plan(wrapped, lambda: wrapped(torch.randn(256, WIDTH)).sum().backward(), budget))
        plans[-1].apply(wrapped)
        return wrapped

    torch.testing.assert_close(train(wrap_and_plan, None)[0], train(DistributedDataParallel, None)[0], rtol=0, atol=0)
    assert plans[-1].joint
    assert plans[-1].footprint.buckets == plans[-1].footprint.gradients


def check_that_buckets_are_counted():
    """A plan for the bare model recomputes more inside the wrapper."""
    model, step = stack(depth=6)
    plan, x = ctr.torch.plan(model, step, "80%"), torch.randn(256, WIDTH)
    plan.apply(model)
    wrapped, buckets = DistributedDataParallel(model), list(model.parameters())
    for number in range(4):
        model.zero_grad()
        peak = step_peak(model, lambda: wrapped(x).square().mean().backward(), x, *buckets * (number != 1))
        assert peak <= plan.budget  # The second step allocates the buckets anew.


def check_stretches_around_sharded_units():
    """Each unit is recomputed instead: a layer, a cell that is gathered for each of its calls, or a compiled cell."""

    def train_loop(make, plan, backend):
        seed(0)
        model = (loop := make(12, 256, WIDTH)).model
        if plan:
            plan.apply(model)
        mesh = init_device_mesh("cpu", (2,))
        for unit in getattr(model, "layers", None) or [getattr(model, "cell", model)]:
            if backend:
                unit.compile(backend=backend)
            fully_shard(unit, mesh=mesh)
        if loop.has_loop:
            fully_shard(model, mesh=mesh)
        with counting_replays() as replays:
            loop.step()
            loop.step()
        return [parameter.grad.to_local() for parameter in model.parameters()], len(replays)

    eager = [(make, None) for make in (layers, recurrent, euler)]
    for make, backend in *eager, (layers, "aot_eager"), (shared_layer, "aot_eager"):
        loop = make(12, 256, WIDTH)
        plan = ctr.torch.plan(loop.model, loop.step, "min", costs="analytic", progress=False)
        assert plan.stretches
        (gradients, replays), (expected, _) = train_loop(make, plan, backend), train_loop(make, None, backend)
        torch.testing.assert_close(gradients, expected, rtol=0, atol=0)
        assert replays >= 2 * 10


def shared_layer(length, batch, width):
    loop = recurrent(length, batch, width)
    loop.model.cell = torch.nn.RNNCell(width, width)
    return loop


def main(rank, store, plan_path):
    dist.init_process_group("gloo", rank=int(rank), world_size=2, store=dist.FileStore(store, 2))
    plan = ctr.torch.Plan.load(plan_path)
    wrappers = {
        "DDP": DistributedDataParallel,
        "DDP finding unused parameters": lambda model: DistributedDataParallel(model, find_unused_parameters=True),
        "DDP with a static graph": lambda model: DistributedDataParallel(model, static_graph=True),
        "FSDP": shard,
    }
    for name, wrap in wrappers.items():
        expected, _ = train(wrap, None)
        for apply_first in (True, False):
            state, replays = train(wrap, plan, apply_first)
            torch.testing.assert_close(state, expected, rtol=0, atol=0)
            assert replays
        print(name)

    everything = StepSchedule(plan.schedule.calls, ModuleScheme(tuple(plan.schedule.calls)))
    for wrap in (shard, lambda model: shard(model, inner=True)):
        state, replays = train(wrap, replace(plan, schedule=everything))
        torch.testing.assert_close(state, train(wrap, None)[0], rtol=0, atol=0)
    with pytest.warns(ctr.torch.BudgetWarning, match="FSDP") as caught:
        train(shard, plan)
    assert sum(warning.category is ctr.torch.BudgetWarning for warning in caught) == 1
    check_stretches_around_sharded_units()
    check_that_buckets_are_counted()
    check_planning_on_the_wrapped_model(int(rank))
    sharded = shard(stack()[0])
    with pytest.raises(ctr.InputError, match="before sharding"):
        ctr.torch.plan(sharded, lambda: sharded(torch.randn(8, WIDTH)).sum().backward(), "min")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
