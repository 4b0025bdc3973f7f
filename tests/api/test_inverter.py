"""What goes into an inversion and what comes out, apart from the maths."""

import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from reference import Model, same_rows

import fastinv as fi

MODEL = Model.random((6, 4, 3), "tanh", "identity")
Y = MODEL(MODEL.inputs(40, 0.3))


@pytest.fixture(params=["closed_form", "auto", "iterative"])
def inverter(request):
    return fi.Inverter(MODEL.net, method=request.param)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        unaligned,
        lambda y: np.repeat(y, 2, axis=1)[:, ::2],
        lambda y: y[::-1].copy()[::-1],
        lambda y: y.astype(">f8"),
        lambda y: y.astype(object),
        lambda y: y.astype(np.longdouble),
    ],
)
def test_any_layout_gives_the_same_bits(inverter, disguise):
    assert same_rows(inverter(disguise(Y)), inverter(Y))


def test_read_only_memory_map(inverter, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    assert same_rows(inverter(np.load(tmp_path / "y.npy", mmap_mode="r")), inverter(Y))


@pytest.mark.parametrize(("given", "working"), [("i4", "f8"), ("u1", "f8"), ("?", "f8"), ("f2", "f4"), (">f4", "f4")])
def test_working_dtype(inverter, given, working):
    assert same_rows(inverter(np.eye(3, dtype=given)), inverter(np.eye(3, dtype=working)))


def test_missing_values_mark_their_rows(inverter):
    masked = np.ma.masked_array(Y[:2], [[0, 0, 0], [0, 1, 0]])
    for targets in (masked, [Y[0].tolist(), [0, None, 0]]):
        assert inverter(targets).status.tolist() == [fi.Status.SOLVED, fi.Status.INVALID]


def test_one_vector_gives_unbatched_fields(inverter):
    result = inverter(Y[0])
    assert result.x.shape == (6,) and result.status is fi.Status.SOLVED and result.success is True
    assert result.residual == inverter(Y).residual[0]


def test_one_output_needs_no_column_axis():
    net = Model.random((3, 1)).net
    assert fi.invert(net, [0.1, 0.2]).x.shape == (2, 3)
    assert fi.invert(net, 0.1).x.shape == fi.invert(net, [0.1]).x.shape == (3,)


@pytest.mark.parametrize("empty", [[], np.empty((0, 3))])
def test_empty_batch(inverter, empty):
    result = inverter(empty)
    assert result.x.shape == (0, 6) and result.success.shape == result.residual.shape == (0,)
    assert "0 targets" in repr(result)


def test_out_is_overwritten_in_place(inverter):
    first = inverter(np.full_like(Y, 50))
    x = first.x
    assert inverter(Y, out=first) is first and first.x is x
    assert same_rows(first, inverter(Y)) and np.all(first.layer == -1)


def test_out_must_fit(inverter):
    result = inverter(Y)
    for targets, message in [(Y[:5], "shape"), (Y.astype(np.float32), "float32"), (result.x[:, :3], "overwrite")]:
        with pytest.raises(ValueError, match=message):
            inverter(targets, out=result)


def test_out_may_come_from_another_inverter(inverter):
    unchecked = fi.Inverter(MODEL.net, method="closed_form", verify=False)
    result = unchecked(Y, out=inverter(Y))
    assert np.isnan(result.residual).all() and not result.steps.any()
    assert same_rows(inverter(Y, out=result), inverter(Y))


def test_a_strided_batch_is_not_copied_whole(inverter):
    targets = np.broadcast_to(Y[0], (600_000, 3))
    out = inverter(targets)
    tracemalloc.start()
    inverter(targets, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < targets.nbytes / 2


def test_a_used_inverter_and_its_result_pickle(inverter):
    result = inverter(Y)
    assert same_rows(pickle.loads(pickle.dumps(inverter))(Y), pickle.loads(pickle.dumps(result)))


def test_summary():
    text = repr(fi.invert(MODEL.net, np.vstack([Y[:2], [[50, 50, 50], [np.nan] * 3]]), method="closed_form"))
    assert all(
        part in text for part in ("4 targets", "SOLVED", "50.00%", "INVALID", "layer 0", "worst solved residual")
    )


@pytest.mark.parametrize(
    ("targets", "options", "error", "message"),
    [
        (Y.T, {}, ValueError, "40 columns but the network has 3 outputs"),
        (Y[:, 0], {}, ValueError, "length 40"),
        (Y.T[None], {}, ValueError, "40 columns but the network has 3 outputs"),
        ([[1, 2, 3], [1]], {}, ValueError, "rectangular"),
        (Y + 0j, {}, TypeError, "real numbers"),
        (["a", "b", "c"], {}, TypeError, "real numbers"),
        (Y, {"tol": 0}, ValueError, "tol must be positive"),
        (Y, {"tol": np.nan}, ValueError, "tol.*finite"),
        (Y, {"tol": [1, 2]}, ValueError, "each of the 3 outputs"),
        (Y, {"method": "newton"}, ValueError, "method must be"),
        (Y, {"ridge": -1}, ValueError, "ridge"),
        (Y, {"threads": 0}, ValueError, "threads"),
        (Y, {"max_iter": 0}, ValueError, "max_iter"),
        (Y, {"restarts": -1}, ValueError, "restarts"),
        (Y, {"seed": 0.5}, ValueError, "seed"),
        (Y, {"bounds": (1, 0)}, ValueError, "no value of input 0"),
        (Y, {"bounds": (np.nan, 0)}, ValueError, "no value of input 0"),
        (Y, {"bounds": [(0, 1)] * 6}, ValueError, "not one pair per input"),
        (Y, {"bounds": (np.zeros((7, 6)), 1)}, ValueError, r"shape \(7, 6\).*\(40, 6\)"),
        (Y, {"x0": np.zeros(5)}, ValueError, "x0 has shape"),
        (Y, {"x0": np.zeros(6), "method": "closed_form"}, ValueError, "has no start"),
    ],
)
def test_bad_arguments_are_named(targets, options, error, message):
    with pytest.raises(error, match=message):
        fi.invert(MODEL.net, targets, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_loops_quick_calls_are_like_any_other(dtype):
    model = Model.random((4, 12, 2), "tanh", "identity")
    net, x = model.net.with_names(inputs=["a", "b", "c", "d"]), model.inputs(2, 0.4)
    inverter, y = fi.Inverter(net, bounds=(-2, 2)), net(x[0]).astype(dtype)
    calls = [{"fixed": {"b": x[0, 1], 3: x[0, 3]}}, {"fixed": ["c"], "x0": x[0] + 0.01}, {"near": x[1]}]
    for given in [*calls, {"bounds": (x[0] - 0.5, x[0] + 0.5)}, {"fixed": {"a": 1.9, "b": 1.9, "c": -1.9}}]:
        first, later = inverter(y, **given), inverter(y, **given)
        for field in ("x", "status", "cost", "steps", "tol"):
            np.testing.assert_array_equal(getattr(later, field), getattr(first, field), strict=True)
        assert repr(pickle.loads(pickle.dumps(later))) == repr(later) == repr(first)
    for wrong, cause in (({"fixed": {"a": 3.0}}, "outside its bounds"), ({"bounds": (x[0], x[0] - 1)}, "no value")):
        with pytest.raises(ValueError, match=cause):
            inverter(y, **wrong)


FOLDED = Model.random((3, 24, 24, 2), "relu", "identity")
NARROWING = Model.random((8, 6, 4, 3), "tanh", "identity")


def stages_in(text):
    """The name, the rows, the budget and the file of each."""
    return [re.split("  +", line) for line in text.splitlines()[1:]]


@pytest.mark.parametrize("model", [FOLDED, NARROWING], ids=["folded", "narrowing"])
@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({}, None),
        ({"bounds": None}, None),
        ({"method": "iterative", "restarts": 0, "proof_budget": 0}, None),
        ({"bounds": None}, "x0"),
        ({"bounds": None}, "near"),
        ({"maximize": 0}, None),
    ],
    ids=str,
)
def test_rows_report_only_stages_that_explain_lists(model, options, given):
    x = np.clip(model.inputs(60, 1.0), -2, 2)
    y, per_row = np.vstack([model(x[:-2]), np.full((2, model.net.n_outputs), 50)]), {given: x[::-1]} if given else {}
    inverter = fi.Inverter(model.net, **{"bounds": (-2, 2), "proof_budget": 40} | options)
    names = " ".join(name for name, *_ in stages_in(inverter.explain(y, **per_row)))
    used = {fi.Stage(stage) for stage in inverter(y, **per_row).stage} - {fi.Stage.NONE}
    assert used and all(stage.name.lower().replace("_", " ") in names for stage in used)
    if model is FOLDED or given == "x0" or "method" in options:
        assert "closed form" not in names and "repair" not in names


def test_explain_follows_the_options_and_names_real_files():
    x = FOLDED.inputs(200, 0.5)
    net, wanted = FOLDED.net.with_data(x), fi.at_least(FOLDED(x[:3]))
    plain = stages_in(fi.Inverter(net, restarts=9, max_iter=7, proof_budget=2).explain(FOLDED(x[:3])))
    attempts = [budget.split() for name, rows, budget, _ in plain if name.startswith("solver, from")]
    assert sum(int(words[0]) for words in attempts) == 10 and {words[-2] for words in attempts} == {"7"}
    assert {budget for name, _, budget, _ in plain if name == "prover"} == {"2 boxes"}

    options = {"step": 0.1, "max_changes": 2, "input_error": 0.01, "within_data": 0.9, "gap": 0.1, "time_limit": 5}
    inverter = fi.Inverter(net, constraints=(np.ones(3), fi.at_most(1)), **options)
    layered = stages_in(inverter.explain(wanted, near=x[:3]))
    for word in ("effort", "box", "safeguards", "change", "constraints", "descent", "steps", "input error", "bound on"):
        assert any(word in name for name, *_ in layered) and not any(word in name for name, *_ in plain)
    assert all((Path(fi.__file__).parent / "_native" / file).is_file() for *_, file in plain + layered)
    with pytest.raises(ValueError, match="pass it as near"):
        inverter.explain(wanted)
