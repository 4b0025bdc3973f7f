"""What a framework's user would run on the inputs of a large network. Each peer yields its points as it goes."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import nn

# Gives each row's loss.
Loss = Callable[[Any], Any]
Peer = Callable[[], Iterator[Any]]
Box = tuple[float, float]
_BETWEEN_LOOKS = 10


def adam(loss: Loss, start: Any, box: Box, rate: float) -> Iterator[Any]:
    x = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([x], rate, fused=True)
    for step in count(1):
        (x.grad,) = torch.autograd.grad(loss(x).sum(), x)
        optimiser.step()
        x.data.clamp_(*box)
        if step % _BETWEEN_LOOKS == 0:
            yield x.detach()


def adam_with_penalty(loss: Loss, start: Any, n_steps: int, rate: float = 0.3, penalty: float = 0.03) -> Iterator[Any]:
    """For binary inputs. The penalty on x (1 - x) grows to its end, where the inputs are rounded."""
    steps = count()

    def penalised(x: Any) -> Any:
        return loss(x) + penalty * (next(steps) / n_steps) ** 2 * (x * (1 - x)).sum(dim=1)

    *_, x = islice(adam(penalised, start, (0, 1), rate), n_steps // _BETWEEN_LOOKS)
    yield x.round()


def lbfgs(loss: Loss, start: Any, box: Box, is_folded: bool) -> Iterator[Any]:
    """It knows no bounds. So it either ignores them until the end, or reaches the box through a sine."""
    middle, radius = (box[0] + box[1]) / 2, (box[1] - box[0]) / 2
    z = (torch.asin((start - middle) / radius) if is_folded else start.clone()).requires_grad_()
    settings = {"history_size": 10, "tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimiser = torch.optim.LBFGS([z], max_iter=_BETWEEN_LOOKS, max_eval=10 * _BETWEEN_LOOKS, **settings)

    def inputs() -> Any:
        return middle + radius * torch.sin(z) if is_folded else z

    def closure() -> Any:
        total = loss(inputs()).sum()
        (z.grad,) = torch.autograd.grad(total, z)
        return total.detach()

    while True:
        optimiser.step(closure)
        yield inputs().detach().clamp(*box)


def _jax_layer(layer: Any, weight: Any, bias: Any, x: Any) -> Any:
    if isinstance(layer, nn.Linear):
        return x @ weight.T + bias
    if isinstance(layer, nn.ConvTranspose2d):
        padding = [(layer.kernel_size[0] - 1 - layer.padding[0],) * 2] * 2
        kernel = jnp.flip(weight, (2, 3)).swapaxes(0, 1)
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, layer.stride) + bias[:, None, None]
    if isinstance(layer, nn.Conv2d):
        return jax.lax.conv_general_dilated(x, weight, layer.stride, [layer.padding] * 2) + bias[:, None, None]
    if isinstance(layer, nn.Unflatten | nn.Flatten):
        return x.reshape(len(x), *getattr(layer, "unflattened_size", [-1]))
    if isinstance(layer, nn.LeakyReLU):
        return jax.nn.leaky_relu(x, layer.negative_slope)
    return {nn.SiLU: jax.nn.silu, nn.Sigmoid: jax.nn.sigmoid}[type(layer)](x)


def gauss_newton(model: Any, box: Box) -> Callable[[Any, Any, int], Iterator[Any]]:
    """Levenberg-Marquardt in JAX, compiled, with so many conjugate gradients on the inputs that no bound holds."""
    arrays = [[jnp.asarray(each.numpy()) for each in layer.parameters()] or [None, None] for layer in model]

    def dot(a: Any, b: Any) -> Any:
        return (a * b).sum(axis=1, keepdims=True)

    @jax.jit
    def step(arrays: Any, y: Any, x: Any, damping: Any, n_inner: int) -> Any:
        def misses(x: Any) -> Any:
            for layer, own in zip(model, arrays, strict=True):
                x = _jax_layer(layer, *own, x)
            return x - y

        r, push = jax.linearize(misses, x)
        pull = jax.linear_transpose(push, x)
        (gradient,) = pull(r)
        is_free = jnp.where(gradient > 0, x > box[0], x < box[1])

        def conjugate_gradient(_: Any, state: Any) -> Any:
            d, left, p = state
            curved = is_free * pull(push(p))[0] + damping * p
            length = dot(left, left) / (dot(p, curved) + 1e-30)
            rest = left - length * curved
            return d + length * p, rest, rest + dot(rest, rest) / (dot(left, left) + 1e-30) * p

        downhill = -gradient * is_free
        trial = jnp.clip(x + jax.lax.fori_loop(0, n_inner, conjugate_gradient, (0 * x, downhill, downhill))[0], *box)
        left = misses(trial)
        is_better = dot(left, left) < dot(r, r)
        return jnp.where(is_better, trial, x), jnp.where(is_better, damping / 5, damping * 10)

    def solve(y: Any, start: Any, n_inner: int) -> Iterator[Any]:
        y, x, damping = jnp.asarray(y.numpy()), jnp.asarray(start.numpy()), jnp.full((len(y), 1), 0.1, jnp.float32)
        while True:
            x, damping = step(arrays, y, x, damping, n_inner)
            yield torch.from_dlpack(x.block_until_ready())

    return solve


def by_gradients(loss: Loss, start: Any, box: Box, rate: float) -> dict[str, Peer]:
    return {"L-BFGS, sine": partial(lbfgs, loss, start, box, True), "Adam": partial(adam, loss, start, box, rate)}


def quickest(peers: dict[str, Peer], is_enough: Callable[[Any], bool], seconds: float) -> tuple[str, int] | None:
    """The peer that is first to be good enough, if any is within so long, and how often it has yielded by then.

    So a peer is told its best settings and when to stop, and pays nothing for either.
    """
    found = None
    for name, peer in peers.items():
        spent, points = 0.0, peer()
        for n_yields in count(1):
            began = time.process_time()
            x = next(points, None)
            spent += time.process_time() - began
            if x is None or spent > seconds:
                break
            if is_enough(x):
                found, seconds = (name, n_yields), spent
                break
    return found
