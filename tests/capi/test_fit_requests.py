"""Fits through fastinv_run give Python's bits, in a workspace of exactly the stated size."""

import ctypes
import shlex

import numpy as np
import pytest
from c_requests import BAD_ARGUMENT, FIT, SMALL_WORKSPACE, assert_same, exported, run
from reference import Model
from scipy import special, stats

import fastinv as fi
from fastinv._cli import main
from fastinv.capi import Answer, PerRow, Plan, Request, library

NET = Model.random((3, 10, 7), "tanh", "identity").net.with_scaling(output_offset=60, output_scale=10)
ABS = fi.Network.from_arrays([[[1], [-1]], [[1, 1], [1, 1]]], activations=["relu", "identity"])
N_ROWS, RANDOM = 40, np.random.default_rng(0)
X = RANDOM.uniform(-0.7, 0.7, (N_ROWS, 3)) * [0, 1, 1] + [0.3, 0, 0]
Y = NET(X) + RANDOM.normal(0, 0.2, (N_ROWS, 7))
Y[2, 2], Y[5, 4] = np.nan, 90
BOX, ENDS = {"bounds": (-1, 1)}, np.array([1, 9, 10, 31, N_ROWS], np.uintp)
GROUPS = np.searchsorted(ENDS, np.arange(N_ROWS), "right")
FIELDS = ("trace", "cost", "x_std", "chi2", "dof", "p_value", "noise", "covariance", "on_bound", "identifiable")
JOINT = stats.multivariate_normal([0.3, 0, 0.1], [[0.04, 0.01, 0], [0.01, 0.3, -0.1], [0, -0.1, 0.2]])
CONSTRAINTS = [([1, 0, 0], 0.3), ([0, 1, -1], fi.at_most(1.2))]
KINDS = {
    "estimated noise": {},
    "poisson": {"noise": "poisson"},
    "relative": {"noise": fi.relative(0.002, 0.1)},
    "priors": {"noise": 0.2, "prior": {2: stats.beta(2, 3, -1, 2), 0: stats.norm(0.3, 0.1), 1: stats.laplace()}},
    "joint prior": {"noise": 0.2, "prior": JOINT},
    "constraints": {"noise": 0.2, "constraints": CONSTRAINTS},
    "a covariance, with gaps": {"noise": 0.04 * np.eye(7) + 0.01, "skip_nan": True, "prior": JOINT},
    "shared": {"noise": 0.2, "shared": [0]},
    "shared, with estimated noise": {"shared": [0]},
    "shared, with a covariance": {"noise": 0.04 * np.eye(7) + 0.01, "shared": [0], "prior": JOINT},
    "all": {
        "noise": fi.relative(0.002, 0.1),
        "prior": JOINT,
        "shared": [0],
        "constraints": CONSTRAINTS[1:],
        "robust": True,
        "skip_nan": True,
        "validation": (X[10:], NET(X[10:]) + RANDOM.normal(0, 0.02, (N_ROWS - 10, 7))),
    },
}


def plan_for(folder, net=NET, constraints=None, **how):
    return exported(folder, net, fit=how, constraints=constraints, **BOX)


def fitted(y=Y, net=NET, **options):
    return fi.fit(net, y, covariance=True, **BOX, **options)


def ask(plan, fields=FIELDS, y=Y, **request):
    return run(plan, len(y), fields, litter_seed=1, task=FIT, targets=y, **request)


@pytest.mark.parametrize("keep", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fit(tmp_path, kind, keep):
    options = KINDS[kind]
    plan, request = plan_for(tmp_path, **options), {"count": keep or 0}
    expected = fitted(keep=keep, **options)
    assert expected.success.reshape(N_ROWS, -1)[:, 0].mean() > 0.8
    assert_same(ask(plan, **request), expected)
    assert_same(ask(plan, (), **request), expected)
    assert_same(ask(plan, time_limit=1000, **request), expected)
    assert_same(ask(plan, y=Y[:1], **request), fitted(Y[:1], keep=keep, **options))
    assert ask(plan, workspace_share=0.01, **request)[0] == SMALL_WORKSPACE
    if "shared" in options:
        assert_same(
            ask(plan, n_paths=len(ENDS), path_ends=ENDS, **request), fitted(keep=keep, groups=GROUPS, **options)
        )


@pytest.mark.parametrize("shared", [None, [0]])
def test_many_outputs_with_everything_else_by_row(tmp_path, shared):
    """So many outputs are searched through a projection."""
    net = Model.random((3, 8, 120), "tanh", "identity").net
    y, noise = net(X) + np.random.default_rng(1).normal(0, 0.02, (N_ROWS, 120)), np.full((N_ROWS, 120), 0.02)
    plan, held = plan_for(tmp_path, net, noise=0.02, shared=shared), X[:, [2]]
    groups, ends = ({"groups": GROUPS}, {"n_paths": len(ENDS), "path_ends": ENDS}) if shared else ({}, {})
    assert_same(ask(plan, y=y, count=2, **ends), fitted(y, net, noise=0.02, keep=2, shared=shared, **groups))
    plan = exported(tmp_path, net, fit={"shared": shared})
    request = {"low": X - 1, "high": X + 1, "n_fixed": 1, "fixed_inputs": np.array([2], np.uintp), "fixed": held}
    options = {"bounds": (X - 1, X + 1), "fixed": {2: held}, "shared": shared, "covariance": True}
    expected = fi.fit(net, y, noise=noise, x0=X, **options, **groups)
    assert expected.success.mean() > 0.8
    assert_same(ask(plan, y=y, noise=noise, x0=X, **request, **ends), expected)


def test_a_group_larger_than_a_block_and_an_empty_one(tmp_path):
    y, ends = np.tile(Y[6:], (150, 1)), np.array([0, 3, 3, 5100], np.uintp)
    expected = fitted(y, groups=np.arange(5100) >= 3, **KINDS["shared"])
    assert expected.success.mean() > 0.8
    assert_same(ask(plan_for(tmp_path, **KINDS["shared"]), y=y, n_paths=4, path_ends=ends), expected)


LOC, SCALE = RANDOM.uniform(-1.2, -0.8, N_ROWS), RANDOM.uniform(1.8, 2.2, N_ROWS)
A, B = RANDOM.uniform(1.5, 3, (2, N_ROWS))
# SciPy's shapes, and the request's a and b.
SHAPES = {
    "norm": ((), -np.inf, np.inf),
    "halfnorm": ((), 0, np.inf),
    "truncnorm": ((-A, B), -A, B),
    "lognorm": ((A,), A, 0),
    "gamma": ((A,), A, 0),
    "expon": ((), 1, 0),
    "beta": ((A, B), A, B),
    "uniform": ((), 1, 1),
    "t": ((A,), A, 0),
    "cauchy": ((), 1, 0),
    "loguniform": ((A / 100, B), A / 100, B),
    "laplace": ((), -np.inf, np.inf),
    "rayleigh": ((), 0, np.inf),
}


@pytest.mark.parametrize("name", SHAPES)
def test_priors_for_each_row(tmp_path, name):
    """The plan drew its starts from its own prior, and Python's has none to draw from, so the last digits differ."""
    (shapes, a, b), family, last = SHAPES[name], getattr(stats, name), stats.norm(0.3, 0.1)
    plan = plan_for(tmp_path, noise=0.2, prior={1: family(*(shape[0] for shape in shapes), -1, 2), 0: last})
    scale = np.where(np.arange(N_ROWS) == 7, -1, SCALE)
    values = np.column_stack(np.broadcast_arrays(LOC, scale, a, b, 0.3, 0.1, -np.inf, np.inf))
    error, found = ask(plan, prior=values)
    expected = fitted(noise=0.2, prior={1: family(*shapes, LOC, scale), 0: last})
    assert error == 0 and np.flatnonzero(found["status"] == fi.Verdict.INVALID).tolist() == [2, 7]
    np.testing.assert_array_equal(found["status"], expected.verdict)
    good = expected.success
    assert good.mean() > 0.8 and np.all(np.abs(found["x"] - expected.x)[good] < 0.01 * expected.x_std[good])
    np.testing.assert_allclose(found["x_std"][good], expected.x_std[good], rtol=1e-3)
    np.testing.assert_allclose(found["cost"][good], expected.cost[good], atol=1e-3)


def test_one_prior_for_all_rows_of_a_request(tmp_path):
    plan, values = plan_for(tmp_path, noise=0.2, prior={0: stats.norm()}), np.array([0.5, 1e-4, -np.inf, np.inf])
    once, each = (ask(plan, prior=given)[1] for given in (values, np.tile(values, (N_ROWS, 1))))
    assert abs(once["x"][0, 0] - 0.5) < 0.01 and once["x"].tobytes() == each["x"].tobytes()


def test_a_multivariate_normal_is_four_numbers_for_each_input(tmp_path):
    root, mean = np.linalg.cholesky(JOINT.cov), np.array([0.2, -0.3, 0.4])
    scale = np.diag(root)
    values = np.column_stack(np.broadcast_arrays(scale * np.linalg.solve(root, mean), scale, -np.inf, np.inf))
    error, found = ask(plan_for(tmp_path, **KINDS["joint prior"]), prior=values.ravel())
    expected = fitted(noise=0.2, prior=stats.multivariate_normal(mean, JOINT.cov))
    assert error == 0 and expected.success.mean() > 0.8
    np.testing.assert_allclose(found["cost"][expected.success], expected.cost[expected.success], atol=1e-3)


def test_below_and_above_give_pythons_intervals(tmp_path):
    y = np.array([[0.5, 0.5], [0.25, 0.26], [0.99, 0.99]])
    error, found = ask(plan_for(tmp_path, ABS, noise=0.01), ("x_std", "below", "above"), y)
    x, below, above, z = found["x"], found["below"], found["above"], special.ndtri(0.975)
    assert error == 0 and np.all(found["status"] == fi.Verdict.AMBIGUOUS)
    np.testing.assert_allclose(below + above, 2 * np.abs(x), rtol=1e-6)
    reach = z * found["x_std"] - np.maximum(below, above)
    ends = np.clip([x - below - reach, x + above + reach], -1, 1)
    np.testing.assert_allclose(ends, fitted(y, ABS, noise=0.01).interval(0.95), rtol=1e-12)


OLDER_SIZES = Request.prior.offset, Answer.below.offset


def test_an_older_programs_structs_end_before_the_new_fields(tmp_path):
    """What lies beyond them is neither read nor written."""
    plan = plan_for(tmp_path, **KINDS["priors"])
    error, found = ask(plan, (*FIELDS, "below", "above"), prior=np.zeros((N_ROWS, 5)), sizes=OLDER_SIZES)
    del found["below"], found["above"]
    assert_same((error, found), fitted(**KINDS["priors"]))
    error, found = ask(plan_for(tmp_path, ABS, noise=0.01), ("below", "above"), np.full((1, 2), 0.5), sizes=OLDER_SIZES)
    assert error == 0 and found["status"][0] == fi.Verdict.AMBIGUOUS and not found["below"] + found["above"]


def test_an_older_program_has_room_for_one_fit_a_row(tmp_path):
    """Its fits ignored `count`, so it may have left that from a request for several inverses."""
    error, found = ask(plan_for(tmp_path, noise=0.2), (), count=3, sizes=OLDER_SIZES)
    assert not found["x"][N_ROWS:].any()
    assert_same((error, {name: rows[:N_ROWS] for name, rows in found.items()}), fitted(noise=0.2))


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("priors", {"prior": np.ones((N_ROWS, 8))}),
        ("poisson", {"prior": np.ones((N_ROWS, 4))}),
        ("poisson", {"prior": np.ones(4)}),
        ("poisson", {"noise": np.ones(7)}),
        ("relative", {"noise": np.ones((N_ROWS, 7))}),
        ("poisson", {"count": 1001}),
        ("shared", {"n_paths": 2}),
        ("shared", {"n_paths": 2, "path_ends": ENDS}),
        ("shared", {"n_paths": 2, "path_ends": ENDS[-2:] + 1}),
        ("shared", {"n_paths": 3, "path_ends": ENDS[[1, 0, 4]]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_bad_requests_have_a_code(tmp_path, kind, wrong):
    assert ask(plan_for(tmp_path, **KINDS[kind]), **wrong)[0] == BAD_ARGUMENT


def test_a_workspace_serves_fewer_rows_and_groups(tmp_path):
    plan = plan_for(tmp_path, **KINDS["all"])

    def size(n_rows, n_paths):
        request = Request(
            task=FIT, n_rows=n_rows, targets=1, n_paths=n_paths, path_ends=1, prior=PerRow(1, 12), count=2
        )
        return library.fastinv_run_workspace_size(plan.handle, ctypes.byref(request), ctypes.byref(Answer()))

    sizes = [size(*counts) for counts in ((1, 0), (1, 1), (40, 1), (40, 40), (5000, 40), (10**6, 40), (10**6, 10**6))]
    assert sizes[0] > 0 and sizes == sorted(sizes)


def test_the_command_exports_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    NET.save("net.npz")
    np.save("prior.npy", np.column_stack([JOINT.cov, JOINT.mean]))
    start = "export net.npz -o plan " + " ".join(f"--bound {i}=-1:1" for i in range(3))
    for kind, flags in {
        "poisson": "--noise poisson",
        "relative": "--noise relative(0.002,0.1)",
        "priors": "--noise 0.2 --prior x2=beta(2,3,-1,2) --prior x0=norm(0.3,0.1) --prior x1=laplace",
        "joint prior": "--noise 0.2 --prior multivariate_normal(prior.npy)",
        "constraints": "--noise 0.2 --constraint x0=0.3 --constraint x1-x2=:1.2",
        "shared, with estimated noise": "--shared x0",
    }.items():
        assert main(shlex.split(f"{start} {flags}")) == 0
        assert_same(ask(Plan("plan")), fitted(**KINDS[kind]))
    assert main(shlex.split(f"{start} --prior x0=norm(guess,1)")) == 2
    assert "'guess' is not a number, and a plan has no columns" in capsys.readouterr().err
