"""Long series of calls as people write them, and the chunks that they would checkpoint by hand."""

from itertools import pairwise

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Loop:
    """`advance(state, first, stop)` runs some of the steps. It is the step's own code, unless the model has a loop."""

    def __init__(self, model, start, length, advance, has_loop=False):
        self.model, self.start, self.length, self.advance, self.has_loop = model, start, length, advance, has_loop

    def step(self):
        end = self.model(self.start, self.length) if self.has_loop else self.advance(self.start, 0, self.length)
        end.square().mean().backward()

    def step_in_chunks(self, levels):
        """One level has chunks of the square root of the length, two of the cube root."""
        count = round(self.length ** (1 / (levels + 1)))

        def run(state, first, stop, depth):
            if not depth:
                return self.advance(state, first, stop)
            for begin, end in pairwise(first + (stop - first) * part // count for part in range(count + 1)):
                state = checkpoint(run, state, begin, end, depth - 1, use_reentrant=False)
            return state

        run(self.start, 0, self.length, levels).square().mean().backward()


class Residual(nn.Module):
    def __init__(self, length, width):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(length))

    def advance(self, x, first, stop):
        for layer in self.layers[first:stop]:
            x = x + layer(x)
        return x

    def forward(self, x, length):
        return self.advance(x, 0, length)


class Recurrent(nn.Module):
    """Its state goes through dropout, and is written in place, between the calls."""

    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def advance(self, x, first, stop):
        state = x
        for _ in range(first, stop):
            state = nn.functional.dropout(self.cell(x, state), 0.1).mul_(0.9)
        return state

    def forward(self, x, length):
        return self.advance(x, 0, length)


def layers(length=48, batch=4096, width=64):
    model = Residual(length, width)
    return Loop(model, torch.randn(batch, width), length, model.advance, has_loop=True)


def sequential(length, batch, width):
    model = nn.Sequential(*(nn.Tanh() if number % 2 else nn.Linear(width, width) for number in range(length)))
    return Loop(model, torch.randn(batch, width), length, lambda x, first, stop: model(x))


def recurrent(length, batch, width):
    model = Recurrent(width)
    return Loop(model, torch.randn(batch, width), length, model.advance, has_loop=True)


def gru(length=500, batch=128, width=32):
    cell, x = nn.GRUCell(width, width), torch.randn(batch, width)

    def advance(state, first, stop):
        for _ in range(first, stop):
            state = cell(x, state)
        return state

    return Loop(cell, x, length, advance)


def _slope(width):
    return nn.Sequential(nn.Linear(width, 2 * width), nn.Tanh(), nn.Linear(2 * width, width))


def euler(length=500, batch=128, width=32):
    slope = _slope(width)

    def advance(y, first, stop):
        for _ in range(first, stop):
            y = y + 0.01 * slope(y)
        return y

    return Loop(slope, torch.randn(batch, width), length, advance)


def runge_kutta(length, batch, width):
    slope, h = _slope(width), 0.01

    def advance(y, first, stop):
        for _ in range(first, stop):
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return y

    return Loop(slope, torch.randn(batch, width), length, advance)


def build(kind, **sizes):
    """The same every time, as are the random numbers that its first step draws."""
    torch.manual_seed(0)
    return kind(**sizes)
