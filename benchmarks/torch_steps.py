"""Plan and time steps on request, with whichever `ctr` is first on the path. It uses only the documented names."""

import json
import sys
import time
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

import ctr.torch
from tests.ctr.torch.models import build
from tests.ctr.torch.training import peak_of


def checkpoint_by_hand(model, step, one_block_in):
    """Return the peak."""
    for block in (model.transformer.h if hasattr(model, "transformer") else model.model.layers)[::one_block_in]:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    return step.batch_bytes + peak_of(model, step)


torch.set_num_threads(1)
for line in sys.stdin:
    if request := json.loads(line):
        model, step = build(request["name"], **request["sizes"])
        if not request["caches"]:
            model.config.use_cache = False
        if "plain" in request:
            budget = step.batch_bytes + peak_of(model, step)
        elif "one_block_in" in request:
            budget = checkpoint_by_hand(model, step, request["one_block_in"])
        else:
            plan = ctr.torch.plan(model, step, request["budget"])
            plan.apply(model)
            budget = plan.budget
    model.zero_grad()
    began = time.process_time()
    step()
    print(json.dumps({"seconds": time.process_time() - began, "budget": budget}), flush=True)
