"""The circle experiment: does a 2-h-2 tanh network that was trained on the unit circle pull outside points in?

It writes circle.png, with the output's size against beta above, and each point's displacement below.
"""

import warnings

import numpy as np
from matplotlib.figure import Figure
from sklearn.neural_network import MLPRegressor

import fastinv as fi

WIDTHS, TURNS = (4, 8, 32), (0, 23)
BETAS = np.linspace(0.02, 4, 400)


def circle(count, degrees=0):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False) + np.radians(degrees)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def train(width, degrees):
    model = MLPRegressor(
        hidden_layer_sizes=(width,), activation="tanh", solver="lbfgs", tol=1e-9, max_iter=2000, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fi.load(model.fit(circle(200), circle(200, degrees)), data=circle(200))


figure = Figure((16, 5.6), layout="constrained")
panels = figure.subplots(2, len(WIDTHS) * len(TURNS)).T
grid = np.stack(np.meshgrid(*[np.linspace(-2.8, 2.8, 15)] * 2), axis=-1).reshape(-1, 2)
print("  h  turn  largest ratio past 1  sampled from  proved from  by norms  |U'U - I|  from 3: 1 step, 50 steps")
for (sizes, field), (degrees, width) in zip(panels, [(d, w) for d in TURNS for w in WIDTHS], strict=True):
    net = train(width, degrees)
    sweep, bound = fi.contraction_sweep(net, circle(3600), BETAS), fi.contraction_bound(net)
    radii = fi.iterate(net, 3 * circle(100)).radius.mean(axis=0)
    print(
        f"{width:3} {degrees:5} {sweep.ratios[:, BETAS > 1].max():21.4f} {sweep.contracts_from:13.2f} "
        f"{bound.beta:12.3f} {bound.beta_from_norms:9.1f} {bound.assumptions[1]['departure']:10.2f} "
        f"{radii[1]:15.2f} {radii[-1]:9.2f}"
    )
    assert np.all(sweep.ratios[:, bound.beta < BETAS] < 1) and bound.beta < 2

    sizes.fill_between(BETAS, sweep.minimum, sweep.maximum, alpha=0.5)
    sizes.plot(BETAS, BETAS, "k--", linewidth=0.8)
    sizes.set(
        title=f"h = {width}, turned {degrees}\N{DEGREE SIGN}", xlabel="beta", ylabel="size of the output", ylim=(0, 4)
    )
    field.quiver(*grid.T, *(net(grid) - grid).T, angles="xy", scale_units="xy", scale=2, width=0.005)
    field.plot(*circle(200).T, color="tab:red")
    field.set(aspect="equal", xlabel="displacements, at half size")
figure.savefig("circle.png", dpi=90)
