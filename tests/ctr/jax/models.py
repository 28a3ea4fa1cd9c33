"""Four loops. Each function gives a loss, which takes the parameters and the scan to be tried, and those parameters."""

import jax
import jax.numpy as jnp


def normal(seed, *shape):
    return jax.random.normal(jax.random.key(seed), shape)


def runge_kutta(rate, u, dt):
    a = rate(u)
    b = rate(u + dt / 2 * a)
    c = rate(u + dt / 2 * b)
    return u + dt / 6 * (a + 2 * b + 2 * c + rate(u + dt * c))


def around(u):
    padded = jnp.pad(u, 1)
    return padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]


def hill(width):
    x = jnp.linspace(-4, 4, width)
    return jnp.exp(-(x[:, None] ** 2) - x**2)


def wave(steps, width=128):
    """Leapfrog with a source and a line of receivers, by the squared speed."""

    def loss(speed, scan):
        source, still = hill(width), jnp.zeros((width, width))

        def step(levels, pulse):
            old, u = levels
            new = 2 * u - old + speed * (sum(around(u)) - 4 * u) + pulse * source
            return (u, new), jnp.sum(new[width // 16] ** 2)

        return scan(step, (still, still), jnp.sin(jnp.arange(steps) / 10) / 1000)[1].sum()

    return loss, jnp.full((width, width), 0.2)


def burgers(steps, width=128):
    """Upwind differences and RK4, by the first state and the viscosity."""

    def loss(parameters, scan):
        first, viscosity = parameters

        def rate(u):
            north, south, west, east = around(u)
            upwind = jnp.where(u > 0, 2 * u - north - west, south + east - 2 * u)
            return viscosity * (north + south + west + east - 4 * u) - u * upwind

        return jnp.sum(scan(lambda u, _: (runge_kutta(rate, u, 0.05), None), first, jnp.arange(steps))[0] ** 2)

    return loss, (hill(width) + 0.1, jnp.float32(0.2))


def neural_ode(steps, width=32):
    """Three layers under RK4, on a batch of 64."""

    def loss(weights, scan):
        def rate(h):
            return jnp.tanh(jnp.tanh(h @ weights[0]) @ weights[1]) @ weights[2]

        last, _ = scan(lambda h, _: (runge_kutta(rate, h, 1 / steps), None), normal(0, 64, width), jnp.arange(steps))
        return jnp.mean(last**2)

    sizes = width, 3 * width, 3 * width, width
    return loss, [normal(layer + 1, *sizes[layer : layer + 2]) / sizes[layer] ** 0.5 for layer in range(3)]


def gru(steps, width=192):
    """A batch of 32 texts in 32 letters, with a loss at each step."""
    texts = jax.random.randint(jax.random.key(0), (steps, 32), 0, 32)

    def loss(weights, scan):
        def step(h, letters):
            outer = jnp.split(jax.nn.one_hot(letters, 32) @ weights[0], 3, axis=1)
            inner = jnp.split(h @ weights[1], 3, axis=1)
            reset, update = (jax.nn.sigmoid(outer[gate] + inner[gate]) for gate in range(2))
            h = update * h + (1 - update) * jnp.tanh(outer[2] + reset * inner[2])
            return h, jnp.mean(h**2)

        return scan(step, jnp.zeros((32, width)), texts)[1].mean()

    return loss, [normal(1, 32, 3 * width), normal(2, width, 3 * width) / width**0.5]


MODELS = {model.__name__: model for model in (wave, burgers, neural_ode, gru)}
