import json
from itertools import product

import numpy as np
import pytest
from reference import ELEMENTWISE, Model

import fastinv as fi
from fastinv._cli import main

MODEL = Model.random((8, 5, 3), gain=1.5)


def test_layers_match_numpy():
    found = fi.diagnose(MODEL.net)
    for row, singular, fragile, weights in zip(
        found.layers, found.singular_values, found.fragile_directions, MODEL.weights, strict=True
    ):
        np.testing.assert_allclose(singular, np.linalg.svd(weights)[1])
        np.testing.assert_allclose(
            [row["spread"], np.linalg.norm(fragile[0] @ weights)], [np.linalg.cond(weights), singular[-1]]
        )
    assert found.is_convergent and found.is_exact
    assert found.shares["image"] == found.shares["closed_form"] < 0.95 and found.shares["after_repair"] == 1
    assert "repair" in found.advice[0] and repr(found).endswith(found.advice[-1])


def test_a_convergent_architecture_need_not_be_exact():
    model = Model.random((2, 10, 2))
    found = fi.diagnose(model.net.with_data(model.inputs(300)))
    assert found.is_convergent and not found.is_exact and "does not suit" in found.advice[0]
    assert found.shares["closed_form"] < 0.01 and found.shares["inside_data"] < 0.01 and found.shares["default"] == 1


def test_margin_radius_and_sensitivity():
    y, closed_form = MODEL(MODEL.inputs(200)), fi.Inverter(MODEL.net, method="closed_form", tol=1e-12)
    found = fi.diagnose(MODEL.net, y)
    hidden = (np.arctanh(y) - MODEL.biases[1]) @ np.linalg.pinv(MODEL.weights[1]).T
    np.testing.assert_allclose(found.margin, 1 - np.abs(np.hstack([y, hidden])).max(axis=1), atol=1e-12)
    inside, corners = found.margin > 0, np.array(list(product([-1, 1], repeat=3)))[:, None]
    assert not found.radius[~inside].any() and 0.2 < inside.mean() < 1
    y, radius = y[inside], found.radius[inside, None]
    # With one hidden layer the radius is exact: some corner leaves just beyond it.
    left = [
        (closed_form((y + share * radius * corners).reshape(-1, 3)).layer >= 0).reshape(8, -1) for share in (1, 1.001)
    ]
    assert not left[0].any() and left[1].any(axis=0).all()
    slopes = [(closed_form(y + step).x - closed_form(y - step).x) / 2e-8 for step in 1e-8 * np.eye(3)]
    np.testing.assert_allclose(
        found.sensitivity[inside], np.linalg.norm(np.stack(slopes, 2), 2, axis=(1, 2)), rtol=1e-3
    )


@pytest.mark.parametrize("last", [*ELEMENTWISE, "softmax"], ids=str)
def test_the_radius_is_safe_for_every_activation(last):
    model = Model.random((7, 6, 4, 3), "tanh" if last == "softmax" else last, last, gain=0.6)
    net = model.net.with_scaling(output_scale=[1, -5, 2])
    y = np.vstack([net(model.inputs(60, 0.3)), [np.nan, 0, 0]])
    found = fi.diagnose(net, y)
    moved = y + np.minimum(found.radius, 1e3)[:, None] * np.random.default_rng(0).choice([-1, 1], y.shape)
    assert np.all(fi.invert(net, moved, method="closed_form").layer[found.radius > 0] < 0) and np.isnan(
        found.radius[-1]
    )
    assert "Is it stable?" in repr(found)


def test_names_stay_text_and_the_command_draws(tmp_path, capsys):
    net = MODEL.net.with_names(outputs=["$\\oops$", "<b>", "c"])
    assert "<table>" in fi.diagnose(net)._repr_html_() and "<Network" not in fi.diagnose(net)._repr_html_()
    net.save(tmp_path / "model.npz")
    np.save(tmp_path / "y.npy", [[0, 0, 0], [2, 0, 0]])
    files = [tmp_path / "model.npz", "--targets", tmp_path / "y.npy", "--plot", tmp_path / "report.png"]
    assert main(["diagnose", *map(str, files), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"][1] == {"margin": -1, "radius": 0, "sensitivity": None}
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_a_constant_network_gets_a_report():
    found = fi.diagnose(fi.Network.from_arrays([np.zeros((3, 2)), np.zeros((1, 3))]))
    assert [row["rank"] for row in found.layers] == [0, 0] and "whole deviation" not in repr(found)


@pytest.mark.parametrize("hidden", ["tanh", "elu", "softsign", "leaky_relu"])
def test_secants_find_the_radius_that_halving_does(hidden, monkeypatch):
    model = Model.random((12, 8, 5, 3), hidden, "identity")
    y = model(model.inputs(200))
    found = fi.diagnose(model.net, y).radius
    monkeypatch.setattr("fastinv._analysis._domain_walk._MOST_SECANTS", 0)
    assert found.any() and np.array_equal(found, fi.diagnose(model.net, y).radius)
