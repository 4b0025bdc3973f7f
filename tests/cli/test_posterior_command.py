"""`fastinv posterior` gives what Python gives for the whole table, in however many blocks it is read."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import folder, run  # noqa: F401
from reference import Model
from scipy import stats

import fastinv as fi

OUTPUTS, N_ROWS, RANDOM = [f"band{k}" for k in range(7)], 12, np.random.default_rng(0)
PLAIN = Model.random((3, 10, 7), "tanh", "identity").net.with_scaling(output_offset=60, output_scale=10)
NET = PLAIN.with_names(inputs=["a", "b", "c"], outputs=OUTPUTS)
X = RANDOM.uniform(-0.7, 0.7, (N_ROWS, 3))
TABLE = pd.DataFrame(NET(X) + RANDOM.normal(0, 0.2, (N_ROWS, 7)), columns=OUTPUTS)
TABLE.iloc[3, 2] = np.nan
DEVIATIONS = RANDOM.uniform(0.2, 0.3, TABLE.shape)
COMMAND = "posterior net.npz " + " ".join(f"--bound {i}=-1:1" for i in range(3))
FIELDS = ["mean", "std", "quantiles", "draws", "ess", "log_evidence", "x", "verdict", "chi2", "dof", "p_value", "noise"]


@pytest.fixture(autouse=True)
def model(folder):  # noqa: F811
    NET.save("net.npz")


def sampled(**options):
    found = fi.posterior(NET, TABLE, bounds=(-1, 1), **options)
    assert found.success.mean() > 0.5
    return found


@pytest.mark.parametrize(
    ("flags", "columns", "options"),
    [
        ("--noise 0.2", {}, {"noise": 0.2}),
        ("--draws 0", {}, {"draws": 0}),
        ("--noise 0.2 --draws 7 --seed 5 --skip-nan", {}, {"noise": 0.2, "draws": 7, "seed": 5, "skip_nan": True}),
        ("--noise 0.2 --constraint b-c=:1.2", {}, {"noise": 0.2, "constraints": [([0, 1, -1], fi.at_most(1.2))]}),
        ("--noise 0.2", {"c": X[:, 2]}, {"noise": 0.2, "fixed": {"c": X[:, 2]}}),
        ("--noise 0.2 --prior a=norm(g,0.1)", {"g": X[:, 0]}, {"noise": 0.2, "prior": {"a": stats.norm(X[:, 0], 0.1)}}),
        ("--noise-columns _sd", {f"band{k}_sd": DEVIATIONS[:, k] for k in range(7)}, {"noise": DEVIATIONS}),
    ],
)
def test_an_archive_has_pythons_arrays(flags, columns, options):
    expected, table = sampled(**options), TABLE.assign(**columns).to_csv(index=False)
    run(f"{COMMAND} {flags}", table, 0 if expected.success.all() else 3, "out.npz")
    with np.load("out.npz") as found:
        for name in FIELDS:
            np.testing.assert_array_equal(found[name], getattr(expected, name), name, strict=True)


def test_a_table_has_the_columns_of_a_frame(capsys):
    expected = sampled(noise=0.2, draws=0)
    found = run(f"{COMMAND} --noise 0.2 --json", TABLE.to_csv(index=False), 3)
    assert found.pop("note").dropna().tolist() == ["line 5: band2 is empty"]
    pd.testing.assert_frame_equal(found, expected.to_frame(), check_dtype=False)
    counts = json.loads(capsys.readouterr().out)["verdicts"]
    assert counts == {verdict.name: np.sum(expected.verdict == verdict) for verdict in fi.Verdict}


def test_one_array_has_the_means(capsys):
    expected = sampled(draws=0)
    run(COMMAND, TABLE.to_csv(index=False), 3, "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.where(expected.success[:, None], expected.mean, np.nan))
    assert "sampled; the noise was unknown" in capsys.readouterr().err


def test_a_table_with_no_rows():
    run(f"{COMMAND} --draws 5", TABLE[:0].to_csv(index=False), 0, "out.npz")
    with np.load("out.npz") as found:
        assert found["draws"].shape == (0, 5, 3)


@pytest.mark.parametrize(
    ("draws", "out", "message"),
    [
        (5, "out.csv", "write to .npz"),
        (5, "out.npy", "write to .npz"),
        (-1, "out.npz", "--draws"),
        (10**6, "out.npz", "--draws"),
    ],
)
def test_draws_that_cannot_be_written_are_refused(draws, out, message, capsys):
    run(f"{COMMAND} --draws {draws}", TABLE.to_csv(index=False), 2, out)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--shared a", "--groups g", "--keep 2", "--covariance"])
def test_flags_of_fits_alone_are_refused(flag, capsys):
    with pytest.raises(SystemExit):
        run(f"{COMMAND} {flag}", TABLE.to_csv(index=False))
    assert "unrecognized arguments" in capsys.readouterr().err
