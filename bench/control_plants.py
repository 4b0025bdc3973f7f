"""The plants that controllers are measured on: true equations, learnt one-step models, and a closed loop for each."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from networks import trained

import fastinv as fi

N_STEPS = 200
Ranges = dict[str, tuple[float, float]]
# From the state, each tracked state's references over the horizon and the last control, to a control and a success.
Policy = Callable[[Any, dict[str, Any], Any], tuple[Any, bool]]


@dataclass(frozen=True)
class Plant:
    name: str
    step: Callable[[Any, Any], Any]  # the true next state, for one row or many
    states: Ranges  # the models learn within these
    bounds: Ranges  # of every control
    limits: Ranges
    width: int
    track: dict[str, float]
    move_cost: float
    start: tuple[float, ...]
    start_control: tuple[float, ...]
    schedule: dict[int, tuple[float, ...]]  # from this step on, these references
    disturbance: tuple[float, ...]  # the deviation of what is added to each state at each step

    def columns(self, names: Any) -> list[int]:
        return [list(self.states).index(name) for name in names]

    def references(self, n_steps: int) -> Any:
        """A row for each tracked state. Column k is for the state after step k."""
        current = np.searchsorted(list(self.schedule), np.arange(n_steps), side="right") - 1
        return np.array(list(self.schedule.values()), dtype=float)[current].T.copy()


@dataclass(frozen=True)
class Model:
    """From the state and the controls to the change of state, in the plant's own units."""

    plant: Plant
    weights: list[Any]
    biases: list[Any]
    hidden: str

    def network(self) -> fi.Network:
        activations = [self.hidden] * (len(self.weights) - 1) + ["identity"]
        return fi.Network.from_arrays(self.weights, self.biases, activations).with_names(
            inputs=[*self.plant.states, *self.plant.bounds], outputs=[f"{name}_change" for name in self.plant.states]
        )


@dataclass(frozen=True)
class Run:
    seconds: Any  # of each call of the policy
    cost: float
    failed: int
    violation: float  # the furthest that a true state went past a limit
    states: Any  # after each step
    controls: Any


def learnt(plant: Plant, hidden: str) -> Model:
    low, high = np.array([*plant.states.values(), *plant.bounds.values()], dtype=float).T
    centre, n_states = (low + high) / 2, len(plant.states)
    # Uniform draws would spend the network on far corners, which no closed loop visits.
    inputs = np.random.default_rng(0).triangular(low, centre, high, (50_000, len(low)))
    x, u = np.split(inputs, [n_states], axis=1)
    change = plant.step(x, u) - x
    spread, mean, deviation = inputs.std(axis=0), change.mean(axis=0), change.std(axis=0)
    name, sizes = f"control_{plant.name}_{hidden}", [len(low), plant.width, plant.width, n_states]
    standard = (inputs - centre) / spread, (change - mean) / deviation
    weights, biases, _ = trained(name, sizes, hidden, "identity", *standard)
    # The scalings are folded in, so that every contender has the same three layers.
    weights[0] = weights[0] / spread
    biases[0] = biases[0] - weights[0] @ centre
    weights[-1], biases[-1] = deviation[:, None] * weights[-1], deviation * biases[-1] + mean
    return Model(plant, weights, biases, hidden)


def closed_loop(
    plant: Plant, policy: Policy, horizon: int, n_steps: int = N_STEPS, clock: Callable[[], float] = time.perf_counter
) -> Run:
    """Steers the true equations. Every policy meets the same disturbances, and sees references a horizon ahead."""
    references, (low, high) = plant.references(n_steps + horizon), np.array(list(plant.bounds.values())).T
    disturbances = np.random.default_rng(1).normal(0, plant.disturbance, (n_steps, len(plant.states)))
    states, controls = [np.array(plant.start, dtype=float)], [np.array(plant.start_control, dtype=float)]
    seconds, failed = np.empty(n_steps), 0
    for k in range(n_steps):
        ahead = dict(zip(plant.track, references[:, k : k + horizon], strict=True))
        before = clock()
        control, success = policy(states[-1], ahead, controls[-1])
        seconds[k] = clock() - before
        failed += not success
        # Actuators saturate, and hold their setting if they get no number.
        controls.append(np.clip(control, low, high) if np.isfinite(control).all() else controls[-1])
        states.append(plant.step(states[-1], controls[-1]) + disturbances[k])
    y, u = np.array(states[1:]), np.array(controls)
    errors = y[:, plant.columns(plant.track)] - references[:, :n_steps].T
    cost = (errors**2 @ list(plant.track.values())).sum() + plant.move_cost * (np.diff(u, axis=0) ** 2).sum()
    limited, (least, most) = y[:, plant.columns(plant.limits)], np.array(list(plant.limits.values())).T
    violation = np.maximum(least - limited, limited - most).max(initial=0)
    return Run(seconds, float(cost), failed, float(violation), y, u[1:])


def integrated(acceleration: Callable[[Any, Any], Any], state: Any, duration: float) -> Any:
    """Ten semi-implicit Euler steps of a state that is positions, then speeds."""
    position, speed = np.split(state, 2, axis=-1)
    for _ in range(10):
        speed = speed + duration / 10 * acceleration(position, speed)
        position = position + duration / 10 * speed
    return np.concatenate([position, speed], axis=-1)


def pendulum_step(state: Any, torque: Any) -> Any:
    """The angle is from upright. Left alone, it doubles in under five steps."""
    return integrated(lambda angle, speed: 10 * np.sin(angle) - 0.1 * speed + 8 * torque, state, 0.05)


def tanks_step(levels: Any, pump: Any) -> Any:
    """A pump fills the upper tank, which drains into the lower one, both by Torricelli's law."""
    for _ in range(10):
        outflows = 0.02 * np.sqrt(np.maximum(levels, 0))
        levels = levels - outflows + np.concatenate([0.03 * pump, outflows[..., :1]], axis=-1)
    return levels


def masses_step(state: Any, forces: Any) -> Any:
    """Four masses in a row from a wall, on springs that stiffen. Nothing but its springs drives the third."""

    def acceleration(position: Any, speed: Any) -> Any:
        stretch = np.diff(position, axis=-1, prepend=0)
        tension = stretch + 0.5 * stretch**3
        return np.diff(tension, axis=-1, append=0) - 0.2 * speed + 2 * np.insert(forces, 2, 0, axis=-1)

    return integrated(acceleration, state, 0.1)


PENDULUM = Plant(
    name="pendulum",
    step=pendulum_step,
    states={"angle": (-0.8, 0.8), "speed": (-1.2, 1.2)},
    bounds={"torque": (-1, 1)},
    limits={"speed": (-0.6, 0.6)},
    width=32,
    track={"angle": 1.0},
    move_cost=0.09,
    start=(0.4, 0),
    start_control=(0,),
    schedule={0: (0,), 40: (0.35,), 80: (-0.35,), 125: (0.2,), 165: (0,)},
    disturbance=(0.001, 0.005),
)
TANKS = Plant(
    name="tanks",
    step=tanks_step,
    states={"upper": (0.1, 1.2), "lower": (0.1, 1.2)},
    bounds={"pump": (0, 1)},
    limits={"upper": (0.2, 0.9)},
    width=16,
    track={"lower": 1.0},
    move_cost=0.05,
    start=(0.3, 0.3),
    start_control=(0.35,),
    schedule={0: (0.75,), 40: (0.45,), 80: (0.8,), 120: (0.35,), 160: (0.65,)},
    disturbance=(0.002, 0.002),
)
MASSES = Plant(
    name="masses",
    step=masses_step,
    states={f"{part}{k}": (-most, most) for part, most in [("position", 0.8), ("speed", 1.0)] for k in range(1, 5)},
    bounds={f"force{k}": (-1, 1) for k in (1, 2, 4)},
    limits={f"speed{k}": (-0.4, 0.4) for k in (1, 2, 4)},
    width=64,
    track={"position1": 1.0, "position3": 1.0, "position4": 1.0},
    move_cost=0.1,
    start=(0,) * 8,
    start_control=(0,) * 3,
    schedule={0: (0.3, 0.4, 0.5), 50: (-0.4, -0.1, -0.3), 100: (0.4, 0.1, 0.4), 150: (-0.2, -0.3, -0.4)},
    disturbance=(0.001,) * 4 + (0.003,) * 4,
)
PLANTS = {plant.name: plant for plant in (PENDULUM, TANKS, MASSES)}
