"""A controller: planned once, and called at each step of a process."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal

from numpy.typing import ArrayLike

from ..._graph._network import Network, packed_network, pass_cost, require_numbers
from ..._kernels import LONGEST_HORIZON, PackedController
from ..._planning._control import controller_fields
from ..._planning._export import controller_bytes
from ..._problem._control import ControlProblem, ControlWishes, labelled_length, likeliest_problem
from ..._support._arrays import FLOAT64, Array, Floats, whole_number
from ..._support._atomic import FilePath, atomic_write
from ..._support._containers import is_plain, items_of
from ..._support._frame_kinds import frame_of
from ..._support._frames import by_name
from ..._support._threads import checked_threads, run_chunks, runs_inline
from ..._support._watch import Watch, checked_time_limit, limit_for_core
from ._plan import ControlPlan, start_of
from ._question import Series, chosen_rows, floats, previous_controls

_PICKLE_VERSION = 1
# A workspace may take this many values for each state that is worked on.
_MOST_VALUES = 2**26


class _Prepared:
    """A controller for states of one length."""

    def __init__(self, problem: ControlProblem, max_iter: int, time_limit: float) -> None:
        network, horizon, n = problem.network, problem.horizon, problem.n_states + len(problem.controls)
        width = n + len(problem.weights) + len(problem.limits)
        if horizon * (4 * n * width + 60 * width + 2 * network.n_outputs) > _MOST_VALUES:
            raise ValueError(f"a horizon of {horizon:,} steps would take this controller more than 500 MB; shorten it")
        self.problem, self.fields = problem, controller_fields(problem, max_iter, time_limit)
        self.core = PackedController(packed_network(network, FLOAT64), self.fields)
        self.references = Series(
            "references", [problem.outputs[k] for k in problem.weights], horizon, problem.tracked_place
        )
        self.known = Series("known", [problem.inputs[i] for i in problem.known], horizon, problem.known_place)
        # About four iterations, in the units of `_threads`.
        self.row_cost = 4 * horizon * ((1 + n) * pass_cost(network, FLOAT64) + 20 * n**3 + 3000)


class Controller:
    """Steers a process by a network that predicts one step of it: model-predictive control. See docs/control.md.

    The first inputs of `step` are the state, and its first outputs the next state, or with `predicts="change"` the
    change in it. Its other inputs are controls, unless they are `known`. A plan minimises the sum over the horizon of
    `track * (y - reference)**2 + move_cost * (u - the u before)**2`. On the last step, `terminal` replaces the weights
    that it names, or as a number multiplies all. `bounds` and `move_bounds` are for controls, and always hold.
    `limits` are for outputs, and are broken as little as possible if they cannot be met.

    >>> step = fi.Network.from_arrays([[[1, 1]]], activations="identity")  # the next x is x + u
    >>> c = fi.Controller(step.with_names(inputs=["x", "u"]), horizon=4, track={"x": 1}, bounds={"u": (-1, 1)})
    >>> c([0.0], {"x": 2.5}).y.round(3).T
    array([[1. , 2. , 2.5, 2.5]])
    """

    __module__ = "fastinv"  # pickles name the class, and must outlive the layout

    def __init__(
        self,
        step: Network,
        horizon: int,
        *,
        track: Mapping[Any, float] | None = None,
        terminal: Mapping[Any, float] | float | None = None,
        move_cost: Mapping[Any, float] | ArrayLike = 0.0,
        known: Sequence[str | int] | str | None = None,
        bounds: Any = None,
        move_bounds: Any = None,
        limits: Mapping[Any, Any] | None = None,
        predicts: Literal["state", "change"] = "state",
        n_states: int | None = None,
        time_limit: float | None = None,
        max_iter: int = 100,
        threads: int | None = None,
    ) -> None:
        require_numbers(step, "a controller")
        if predicts not in ("state", "change"):
            raise ValueError(f"predicts is 'state' or 'change', not {predicts!r}")
        horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
        given = copy.deepcopy((track, terminal, move_cost, known, bounds, move_bounds, limits))
        self._network, self._wishes = step, ControlWishes(horizon, *given, predicts)
        self._stated = None if n_states is None else whole_number(n_states, "n_states", 1)
        self._time_limit, self._threads = checked_time_limit(time_limit), checked_threads(threads)
        self._max_iter = whole_number(max_iter, "max_iter", 1)
        # Until a state shows its length, the longest that it can have serves to check the rest.
        problem = (
            ControlProblem(step, self._wishes, self._stated) if self._stated else likeliest_problem(step, self._wishes)
        )
        self._prepared = _Prepared(problem, self._max_iter, limit_for_core(self._time_limit))

    def __call__(
        self,
        state: Any,
        references: Any = None,
        *,
        previous: Any = None,
        known: Any = None,
        start: "ControlPlan | ArrayLike | None" = None,
        time_limit: float | None = None,
    ) -> ControlPlan:
        """The plan from a state, or from each of many.

        Each of the `references` and of the `known` inputs is a number, or one for each step. `start` is the last plan,
        which is shifted by one step here. `previous` holds the controls that act now: by default the first of `start`,
        and without either the first move is free.
        """
        own = self._prepared
        rows: tuple[int, ...] = ()
        question = own.core.plain_question(state, references, known, previous, own.references.places, own.known.places)
        if question is None:
            own, states = self._read_state(state)
            rows = states.shape[:-1]
            question = states.copy(), own.references.read(references, rows), own.known.read(known, rows)
            previous = None if previous is None else previous_controls(previous, own.problem, rows)
        asked = (*question, previous, *start_of(start, own.problem, rows))
        seconds = self._time_limit if time_limit is None else checked_time_limit(time_limit)
        answer = own.core.new_answer(rows[0] if rows else 1)
        if not rows or runs_inline(rows[0], own.row_cost):
            own.core.run(asked, answer, limit_for_core(seconds), None)
        else:
            self._run_in_chunks(own, asked, answer, Watch.allowing(seconds))
        return ControlPlan(own.problem, question, answer, not rows)

    def export(self, path: FilePath) -> None:
        """Writes the controller, for `fastinv_control` of the C interface.

        It is for states as long as `n_states`, or as those of the last call, or else as the longest that fit.

        >>> step = fi.Network.from_arrays([[[1, 1]]], activations="identity")
        >>> fi.Controller(step, horizon=9, track={0: 1}).export("controller.plan")
        """
        stored = controller_bytes(self._prepared.fields)
        with atomic_write(path) as file:
            file.write(stored)

    def __repr__(self) -> str:
        problem = self._prepared.problem
        parts = {"state": problem.inputs[: problem.n_states], "controls": problem.control_names}
        parts |= {"known": [problem.inputs[i] for i in problem.known]}
        parts |= {
            "tracks": [problem.outputs[k] for k in problem.weights],
            "limits": [problem.outputs[k] for k in problem.limits],
        }
        lists = "; ".join(f"{what} {', '.join(names)}" for what, names in parts.items() if names)
        return f"<Controller of {problem.horizon} steps: {lists}>"

    def __getstate__(self) -> tuple[int, Network, dict[str, Any], int]:
        """The arguments, so that a pickle outlives the layout."""
        options = {field.name: getattr(self._wishes, field.name) for field in fields(ControlWishes)}
        options |= {"n_states": self._stated, "time_limit": self._time_limit}
        options |= {"max_iter": self._max_iter, "threads": self._threads}
        return _PICKLE_VERSION, self._network, options, self._prepared.problem.n_states

    def __setstate__(self, state: tuple[int, Network, dict[str, Any], int]) -> None:
        if state[0] > _PICKLE_VERSION:
            raise ValueError(f"the controller has format version {state[0]}, from a later fastinv; upgrade")
        Controller.__init__(self, state[1], **state[2])
        if state[3] != self._prepared.problem.n_states:
            self._prepared = self._prepare(state[3])

    def _prepare(self, n_states: int) -> _Prepared:
        if self._stated not in (None, n_states):
            raise ValueError(f"the state has {n_states} values, but n_states is {self._stated}")
        problem = ControlProblem(self._network, self._wishes, n_states)
        return _Prepared(problem, self._max_iter, limit_for_core(self._time_limit))

    def _read_state(self, state: Any) -> tuple[_Prepared, Floats]:
        own = self._prepared
        if not is_plain(state):
            labels = frame.labels if (frame := frame_of(state)) else [label for label, _ in items_of(state) or ()]
            n_states = (
                self._stated or labelled_length(list(labels), self._network, self._wishes) or own.problem.n_states
            )
            state = by_name(state, own.problem.inputs[:n_states], n_states, "state")
        if (states := floats(state, "state")).ndim > 2:
            raise ValueError(f"state has shape {states.shape}; pass one vector, or a row for each of many states")
        if states.shape[-1] != own.problem.n_states:
            own = self._prepared = self._prepare(states.shape[-1])
        return own, states

    def _run_in_chunks(self, own: _Prepared, asked: tuple[Any, ...], answer: tuple[Array, ...], watch: Watch) -> None:
        def work(chunk: slice) -> None:
            part = tuple(map(chosen_rows, asked, (2, 3, 3, 2, 3, 3), [chunk] * len(asked)))
            own.core.run(part, tuple(array[chunk] for array in answer), limit_for_core(watch.seconds_left), watch)

        n_rows = len(answer[0])
        # Under a time limit each thread takes all its rows at once, and the core shares the time out among them.
        run_chunks(work, n_rows, own.row_cost, 1, self._threads, watch.abandoned, in_one_piece=watch.is_timed)
