"""Run with two devices. For each way to shard, it prints the gradient's error, the collectives, and the memory."""

import json
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ctr

jax.config.update("jax_num_cpu_devices", 2)
BUDGET = 2**20


def loss(scan, u, mean=lambda u: 0):
    def step(carry, _):
        u, key = carry
        key, used = jax.random.split(key)
        wide = jnp.tanh(u[..., None] * jnp.arange(3.0))
        return (u + jnp.sin(wide.sum(axis=-1) + mean(u)) * jax.random.uniform(used) / 100, key), None

    return scan(step, (u, jax.random.key(0)), length=300)[0][0].sum()


def by_hand(scan, u):
    each = partial(loss, scan, mean=lambda u: lax.pmean(u[0, 0], "x"))
    return jax.shard_map(lambda u: lax.psum(each(u), "x"), in_specs=P("x"), out_specs=P())(u)


def measure(function, spec, kind, budget=BUDGET):
    mesh = jax.make_mesh((2,), ("x",), (kind,))
    u = jax.device_put(np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64), NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        ours, theirs = (jax.grad(partial(function, scan)) for scan in (partial(ctr.jax.scan, budget=budget), lax.scan))
        compiled, [plan] = jax.jit(ours).lower(u).compile(), ctr.jax.explain(ours, u)
        found, expected = compiled(u), jax.jit(theirs)(u)
    return {
        "error": float(np.abs(np.asarray(found) / np.asarray(expected) - 1).max()),
        "moves": len(re.findall(r" (all-gather|all-to-all|collective-permute)\(", compiled.as_text())),
        "planned": plan.memory / budget,
        "compiled": compiled.memory_analysis().temp_size_in_bytes / BUDGET,
    }


cases = {
    "rows": measure(loss, P("x"), AxisType.Auto),
    "columns": measure(loss, P(None, "x"), AxisType.Auto),
    "explicit": measure(loss, P(None, "x"), AxisType.Explicit),
    "shard_map": measure(by_hand, P("x"), AxisType.Explicit, BUDGET // 2),
}
print(json.dumps(cases))
