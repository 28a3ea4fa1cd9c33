"""Plan and time steps on request, with whichever `ctr` is first on the path. It uses only the documented names."""

import json
import sys
import time

import torch

import ctr.torch
from tests.ctr.torch.models import build

torch.set_num_threads(1)
for line in sys.stdin:
    if request := json.loads(line):
        model, step = build(request["name"], **request["sizes"])
        plan = ctr.torch.plan(model, step, request["budget"], costs="analytic")
        plan.apply(model)
    model.zero_grad()
    began = time.process_time()
    step()
    print(json.dumps({"seconds": time.process_time() - began, "budget": plan.budget}), flush=True)
