"""Each Python process under the stand-in begins with this. It gives the CPU the operators that only CUDA has."""

import ctypes
import os

os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # Or it tells of each kernel that is replaced.

import torch
from torch._decomp import decomposition_table

aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")


def on_cpu(kernel):
    library.impl(kernel.__name__, kernel, "CPU")


class Attention:
    def __init__(self, q, k, v, bias, dropout, is_causal, scale, seed=None):
        self.groups, self.scale = q.shape[1] // k.shape[1], scale or q.shape[-1] ** -0.5
        self.q, self.k, self.v = q, k.repeat_interleave(self.groups, 1), v.repeat_interleave(self.groups, 1)
        scores = q @ self.k.mT * self.scale + (0 if bias is None else bias)
        if is_causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        self.weights, self.kept, self.seed = scores.softmax(-1).nan_to_num(), 1, None
        if dropout:
            self.seed = torch.randint(2**31, (), device="cpu") if seed is None else seed.view(torch.int64).flatten()[0]
            generator = torch.Generator("cpu").manual_seed(int(self.seed))
            self.kept = torch.empty_like(scores).bernoulli_(1 - dropout, generator=generator) / (1 - dropout)

    def result(self):
        return self.weights * self.kept @ self.v

    def gradients(self, gradient):
        of_weights = gradient @ self.v.mT * self.kept
        of_scores = self.weights * (of_weights - (of_weights * self.weights).sum(-1, keepdim=True))
        of_heads = of_scores.mT @ self.q * self.scale, (self.weights * self.kept).mT @ gradient
        of_k, of_v = (each.unflatten(1, (-1, self.groups)).sum(2) for each in of_heads)
        return of_scores @ self.k * self.scale, of_k, of_v, of_scores


@on_cpu
def _scaled_dot_product_efficient_attention(q, k, v, bias, with_sums, dropout=0, is_causal=False, *, scale=None):
    attention = Attention(q, k, v, bias, dropout, is_causal, scale)
    sums = q.new_zeros(*q.shape[:2], with_sums * -(-q.shape[2] // 32) * 32)
    return attention.result(), sums, attention.seed, attention.seed


@on_cpu
def _scaled_dot_product_efficient_attention_backward(
    gradient, q, k, v, bias, out, sums, seed, offset, dropout, wanted, is_causal=False, *, scale=None
):
    return Attention(q, k, v, bias, dropout, is_causal, scale, seed).gradients(gradient)


@on_cpu
def _scaled_dot_product_flash_attention(q, k, v, dropout=0, is_causal=False, debug=False, *, scale=None):
    attention = Attention(q, k, v, None, dropout, is_causal, scale)
    state = attention.seed.repeat(2) if dropout else None
    return attention.result(), q.new_zeros(q.shape[:3]), None, None, q.shape[2], k.shape[2], state, None, None


@on_cpu
def _scaled_dot_product_flash_attention_backward(gradient, q, k, v, *rest, scale=None):
    dropout, is_causal, state, _ = rest[-4:]
    return Attention(q, k, v, None, dropout, is_causal, scale, state).gradients(gradient)[:3]


@on_cpu
def _thnn_fused_lstm_cell(of_input, of_hidden, cell, *biases):
    i, f, g, o = sum(biases, of_input + of_hidden).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


@on_cpu
def _thnn_fused_lstm_cell_backward_impl(of_hidden, of_cell, before, after, gates, has_bias):
    (i, f, g, o), after = gates.chunk(4, 1), after.tanh()
    of_hidden, of_cell = (0 if each is None else each for each in (of_hidden, of_cell))
    of_cell = of_cell + of_hidden * o * (1 - after**2)
    inner = of_cell * g * i * (1 - i), of_cell * before * f * (1 - f), of_cell * i * (1 - g**2)
    of_gates = torch.cat([*inner, of_hidden * after * o * (1 - o)], 1)
    return of_gates, of_cell * f, of_gates.sum(0)


@on_cpu
def _thnn_fused_gru_cell(of_input, of_hidden, hidden, input_bias=0, hidden_bias=0):
    x, h = (of_input + input_bias).chunk(3, 1), (of_hidden + hidden_bias).chunk(3, 1)
    r, z = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    n = (x[2] + r * h[2]).tanh()
    return n + z * (hidden - n), torch.cat([r, z, n, hidden, h[2]], 1)


@on_cpu
def _thnn_fused_gru_cell_backward(gradient, saved, has_bias):
    r, z, n, hidden, h = saved.chunk(5, 1)
    of_n = gradient * (1 - z) * (1 - n**2)
    both = of_n * h * r * (1 - r), gradient * (hidden - n) * z * (1 - z)
    of_input, of_hidden = torch.cat([*both, of_n], 1), torch.cat([*both, of_n * r], 1)
    return of_input, of_hidden, gradient * z, of_input.sum(0), of_hidden.sum(0)


library.impl("_fused_rms_norm_backward", decomposition_table[aten._fused_rms_norm_backward.default], "CPU")
torch.backends.cudnn.enabled = False
torch.backends.cuda.enable_cudnn_sdp(False)
ctypes.CDLL("values.so").stand_in_install()
