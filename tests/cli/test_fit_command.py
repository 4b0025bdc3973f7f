"""`fastinv fit` gives what Python gives for the whole table, in however many blocks it is read."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import folder, run  # noqa: F401
from reference import Model
from scipy import stats

import fastinv as fi
from fastinv._cli import _fit, main
from fastinv._planning._planner import Planner

OUTPUTS, N_ROWS = [f"band{k}" for k in range(7)], 90
PLAIN = Model.random((3, 10, 7), "tanh", "identity").net.with_scaling(output_offset=60, output_scale=10)
NET = PLAIN.with_names(inputs=["a", "b", "c"], outputs=OUTPUTS)
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-0.7, 0.7, (N_ROWS, 3)) * [0, 1, 1] + [0.3, 0, 0]
Y = NET(X) + RANDOM.normal(0, 0.2, (N_ROWS, 7))
TABLE = pd.DataFrame(Y, columns=OUTPUTS)
GUESS, DOUBT = X[:, 1] + RANDOM.normal(0, 0.05, N_ROWS), RANDOM.uniform(0.03, 0.1, N_ROWS)
MEAN, COVARIANCE = np.array([0.3, 0, 0.1]), np.array([[0.04, 0.01, 0], [0.01, 0.3, -0.1], [0, -0.1, 0.2]])
BOX = " ".join(f"--bound {i}=-1:1" for i in range(3))
FIELDS = ("x", "x_std", "verdict", "chi2", "dof", "p_value", "cost")


@pytest.fixture(autouse=True)
def model(folder):  # noqa: F811
    NET.save("net.npz")


def fitted(y=Y, net=NET, **options):
    return fi.fit(net, y, bounds=(-1, 1), **{"noise": 0.2} | options)


def check(flags, table, expected, model="net.npz"):
    """`table` is a frame, or a file."""
    best = expected.success.reshape(len(expected.x), -1)[:, 0]
    assert best.mean() > 0.8
    flags += " --noise 0.2" * ("--noise" not in flags)
    source = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    run(f"fit {model} {BOX} {flags}", source, 0 if best.all() else 3, "out.npz")
    with np.load("out.npz") as found:
        for name in FIELDS:
            np.testing.assert_array_equal(found[name], getattr(expected, name), name, strict=True)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--noise poisson", {"noise": "poisson"}),
        ("--noise relative(0.004)", {"noise": fi.relative(0.004)}),
        ("--noise 'relative([1e-3,2e-3,0,0,0,0,0], floor=0.2)'", {"noise": fi.relative([1e-3, 2e-3, *[0] * 5], 0.2)}),
        ("--prior a=norm(0.3,0.1)", {"prior": {"a": stats.norm(0.3, 0.1)}}),
        (
            "--prior '2 = scipy.stats.beta(2, 3, scale=2, loc=-1)' --prior A,b=laplace(0.1,0.5)",
            {"prior": {"c": stats.beta(2, 3, -1, 2), "a": stats.laplace(0.1, 0.5), "b": stats.laplace(0.1, 0.5)}},
        ),
        ("--prior a=truncnorm(0,inf)", {"prior": {"a": stats.truncnorm(0, np.inf)}}),
        (
            "--constraint a=0.3 --constraint b-c=:1.2",
            {"constraints": [([1, 0, 0], 0.3), ([0, 1, -1], fi.at_most(1.2))]},
        ),
        ("--keep 3", {"keep": 3}),
        ("--keep 1 --restarts 5", {"keep": 1, "restarts": 5}),
        ("--shared a", {"shared": ["a"]}),
    ],
)
def test_each_flag_is_pythons_option(flags, options):
    check(flags, TABLE, fitted(**options))


def test_priors_from_columns_are_planned_once(monkeypatch):
    doubt = np.where(np.arange(N_ROWS) == 7, -1, np.where(np.arange(N_ROWS) == 50, np.nan, DOUBT))
    expected = fitted(prior={"a": stats.logistic(0.3, 0.1), "b": stats.norm(GUESS, doubt), "c": stats.laplace(GUESS)})
    assert np.flatnonzero(expected.verdict == fi.Verdict.INVALID).tolist() == [7, 50]
    plans, make = [], Planner.__init__
    monkeypatch.setattr(Planner, "__init__", lambda *given: plans.append(make(*given)))
    flags = (
        """--prior a=logistic(0.3,0.1) --prior 'b=norm(guess (b), scale="doubt, b")' --prior 'c=laplace(Guess (b))'"""
    )
    check(flags, TABLE.assign(**{"doubt, b": doubt, "guess (b)": GUESS}), expected)
    # The second is the rehearsal's, which lacks the priors that differ by row.
    assert len(plans) == 2


def test_priors_beside_noise_columns_and_fixed_inputs():
    table = TABLE.assign(c=X[:, 2], guess=GUESS, **{f"{name}_sd": 0.2 + DOUBT for name in OUTPUTS})
    prior, noise = {"a": stats.norm(X[:, 2], 2), "b": stats.norm(GUESS, 0.1)}, 0.2 + DOUBT[:, None]
    expected = fitted(prior=prior, noise=noise, fixed={"c": X[:, 2]})
    check("--prior a=norm(c,2) --prior b=norm(guess,0.1) --fixed c --noise-columns _sd", table, expected)


def test_earlier_estimates_of_every_input_hold_none():
    table = TABLE.assign(a=0.0, b=GUESS, c=0.0)
    check("--prior b=norm(b,0.1)", table, fitted(prior={"b": stats.norm(GUESS, 0.1)}))


def test_a_multivariate_normal_from_a_table():
    table = pd.DataFrame(COVARIANCE, list("abc"), list("abc")).assign(mean=MEAN)
    table.iloc[[2, 0, 1], [3, 1, 0, 2]].to_csv("named.csv")
    table.iloc[[2, 1], [3, 2, 1]].to_csv("part.csv", index=False)
    np.save("plain.npy", table.to_numpy())
    whole = fitted(prior=stats.multivariate_normal(MEAN, COVARIANCE))
    for name in ("named.csv", "plain.npy"):
        check(f"--prior multivariate_normal({name})", TABLE, whole)
    part = {("b", "c"): stats.multivariate_normal(MEAN[1:], COVARIANCE[1:, 1:]), "a": stats.norm(0.3, 1)}
    check("--prior b,c=multivariate_normal(part.csv) --prior a=norm(0.3)", TABLE, fitted(prior=part))
    before = Path("named.csv").read_bytes()
    assert main(shlex.split("fit net.npz in.txt -o named.csv --prior multivariate_normal(named.csv)")) == 2
    assert Path("named.csv").read_bytes() == before


LAYOUTS = {"in runs": np.arange(N_ROWS) // 7, "scattered": RANDOM.integers(0, 6, N_ROWS)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_groups_span_blocks(layout, suffix, capsys):
    # A workbook keeps fewer digits.
    labels, y = np.array([f"field {k}" for k in LAYOUTS[layout]], object), Y.round(6)
    labels[[4, 60]], y[33, 2] = None, np.nan
    table = pd.DataFrame(y, columns=OUTPUTS).assign(Field=pd.Categorical(labels), guess=GUESS.round(6))
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(path := Path(f"in.{suffix}"), index=False)
    expected = fitted(y, shared="a", groups=labels, prior={"b": stats.norm(GUESS.round(6), 0.1)}, keep=2)
    flags = "--shared a --groups field --prior b=norm(guess,0.1) --keep 2"
    check(flags, path, expected)
    assert "fitted alone: 2" in capsys.readouterr().err
    found = run(f"fit net.npz {BOX} --noise 0.2 {flags}", path, 3)
    assert found["Field"].fillna("").tolist() == [label or "" for label in labels.repeat(2)]
    assert np.flatnonzero(found["note"].notna()).tolist() == [66, 67] and "band2" in found["note"][66]
    np.testing.assert_allclose(found["a"], expected.x[..., 0].ravel(), rtol=1e-12)


def test_groups_in_runs_are_not_read_all_at_once(monkeypatch):
    sizes, add = [], _fit.add_fits
    monkeypatch.setattr(_fit, "add_fits", lambda summary, found: sizes.append(len(add(summary, found) and found)))
    groups = LAYOUTS["in runs"]
    check("--shared a --groups plot", TABLE.assign(plot=groups), fitted(shared="a", groups=groups))
    assert sum(sizes) == N_ROWS and max(sizes) < N_ROWS / 2


def test_numbers_as_labels_are_no_measurement():
    PLAIN.save("plain.npz")
    groups = LAYOUTS["scattered"]
    expected = fitted(net=PLAIN, shared=0, groups=groups)
    check(
        "--shared x0 --groups plot", pd.concat([pd.Series(groups, name="plot"), TABLE], axis=1), expected, "plain.npz"
    )
    np.save("in.npy", np.column_stack([Y, groups]))
    columns = ",".join(f"column_{k + 1}" for k in range(7))
    check(f"--shared 0 --groups column_8 --columns {columns}", Path("in.npy"), expected, "plain.npz")


def test_a_fixed_input_may_label_the_groups():
    c = X[:, 2].round(1)
    y = NET(np.column_stack([X[:, :2], c])) + (Y - NET(X))
    table = pd.DataFrame(y, columns=OUTPUTS).assign(c=c + 0)
    check("--shared a --groups c", table, fitted(y, shared="a", groups=c + 0, fixed={"c": c + 0}))


def test_two_optima_are_two_lines_and_one_success(capsys):
    net = fi.Network.from_arrays([[[1], [-1]], [[1, 1], [1, 1]]], activations=["relu", "identity"])
    net.with_names(inputs=["cost"], outputs=["p", "q"]).save("abs.npz")
    found = run("fit abs.npz --noise 0.01 --bound cost=-1:1 --keep 3 --json", "id,p,q\nA,0.5,0.5\nB,0.25,0.25\n")
    assert found["id"].tolist() == [*"AAABBB"] and found["chi2"].notna().tolist() == [True, True, False] * 2
    np.testing.assert_allclose(np.sort(found["cost"][:2]), [-0.5, 0.5], atol=1e-6)
    summary = json.loads(capsys.readouterr().out)
    assert summary["rows"] == summary["verdicts"]["AMBIGUOUS"] == 2


def test_the_cost_is_a_column():
    found = run(f"fit net.npz {BOX} --noise poisson --prior a=norm", TABLE.to_csv())
    np.testing.assert_allclose(found["cost"], fitted(noise="poisson", prior={"a": stats.norm()}).cost, rtol=1e-12)


ALL = f"fit net.npz {BOX} --noise 0.2 --shared a --groups plot --prior b=norm(guess,1) --keep 2"


@pytest.mark.parametrize("n_rows", [0, 1])
def test_the_shortest_tables(n_rows):
    assert len(run(ALL, TABLE.assign(plot=1, guess=0)[:n_rows].to_csv(index=False))) == 2 * n_rows


def test_groups_keep_the_time_limit_and_the_progress_bar(capsys):
    table = TABLE.assign(plot=LAYOUTS["in runs"], guess=0).to_csv(index=False)
    assert run(f"{ALL} --time-limit 0", table, 3)["verdict"].tolist() == ["NOT_CONVERGED"] * 2 * N_ROWS
    assert "90 were cut short" in capsys.readouterr().err
    pd.testing.assert_frame_equal(run(f"{ALL} --time-limit 1000 --progress", table), run(ALL, table))
    assert "100% 90 of 90" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior a", "is not NAME=DISTRIBUTION"),
        ("--prior a=norm(1", "is not NAME=DISTRIBUTION"),
        ("--prior d=norm(0,1)", "found no 'd'"),
        ("--prior a=normal(0,1)", "'normal' is no continuous distribution"),
        ("--prior a=poisson(3)", "'poisson' is no continuous distribution"),
        ("--prior a=describe(3)", "'describe' is no continuous distribution"),
        ("--prior a=norm(1+1,1)", "found no '1+1'"),
        ("--prior a=gamma()", "gamma needs 'a' and may have 'loc', 'scale'"),
        ("--prior a=norm(0,1,2)", "norm may have 'loc', 'scale'"),
        ("--prior a=norm(0,loc=1)", "each once"),
        ("--prior a=norm(0,)", "each once"),
        ("--prior a=norm(0,-1)", "impossible parameters"),
        ("--prior a=norm --prior 0=expon", "give each input one --prior"),
        ("--prior a=norm --prior a,b=expon", "'a' has two priors"),
        ("--prior a,a=norm", "names an input twice"),
        ("--prior a=uniform(5,1)", "support of its prior"),
        ("--prior a=weibull_min(band0)", "only loc and scale"),
        ("--prior a,b=multivariate_normal(lopsided.csv)", "not symmetric"),
        ("--prior a,b=multivariate_normal(impossible.csv)", "not positive definite"),
        ("--prior a=multivariate_normal(impossible.csv)", "one row for each of the 1 inputs"),
        ("--prior multivariate_normal(impossible.csv)", "found no 'c'"),
        ("--groups band0", "name those with --shared"),
        ("--shared a --groups plot", "--groups: found no 'plot'"),
        ("--shared d", "--shared: found no 'd'"),
        ("--keep 0", "keep must be"),
        ("--noise relative(0,0)", "nor both zero"),
        ("--noise relative(1,2,3)", "relative needs 'share' and may have 'floor'"),
        ("--noise relative(some)", "'some' is not a number"),
        ("--noise counts", "nor poisson or relative"),
    ],
)
def test_bad_flags_name_the_cause(flags, message, capsys):
    Path("lopsided.csv").write_text("a,b,mean\n1,0.5,0\n0,1,0\n")
    Path("impossible.csv").write_text("a,b,mean\n1,2,0\n2,1,0\n")
    try:
        run(f"fit net.npz {BOX} {flags}", TABLE.to_csv(), 2)
    except SystemExit as exit:
        assert exit.code == 2
    assert message in capsys.readouterr().err
