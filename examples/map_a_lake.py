"""Maps a lake's depth and algae from a noisy image, with priors, a block at a time, and draws the maps in lake.png.

A network stands in for a model of the light that water sends back. In deep water the bottom is lost from sight, so the
image alone cannot tell the depth there. An old, coarse chart serves as each pixel's prior. It needs xarray and Dask.
"""

import warnings

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import ndimage, stats
from sklearn.neural_network import MLPRegressor

import fastinv as fi

INPUTS, LOW, HIGH = ["depth", "algae", "sand"], np.array([0.3, 0.0, 0.0]), np.array([12.0, 3.0, 1.0])
WAVELENGTHS = np.arange(420, 720, 25)
BANDS = [f"{nanometres} nm" for nanometres in WAVELENGTHS]


def reflectance(x):
    """In per cent: that of deep water, and of the bottom as seen through the water above it."""
    depth, algae, sand = np.moveaxis(x, -1, 0)[..., None]
    pigment = np.exp(-(((WAVELENGTHS - 440) / 60) ** 2)) + 0.4 * np.exp(-(((WAVELENGTHS - 675) / 20) ** 2))
    absorption = 0.08 + 0.5 / (1 + np.exp((610 - WAVELENGTHS) / 30)) + 0.12 * algae * pigment
    bottom, seen = 4 + sand * (10 + (WAVELENGTHS - 420) / 25), np.exp(-2 * absorption * depth)
    return (0.2 + 0.08 * algae) / absorption * (1 - seen) + bottom * seen


def emulator(random):
    """The network, and runs of the model that it has not seen."""
    x = random.uniform(LOW, HIGH, (4000, 3))
    x[:, 0] = LOW[0] + (x[:, 0] - LOW[0]) ** 2 / (HIGH[0] - LOW[0])  # most happens in the shallows
    y = reflectance(x)
    model = MLPRegressor(hidden_layer_sizes=(24, 24), activation="tanh", solver="lbfgs", max_iter=1500, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it need not converge
        model.fit((x[:3000] - x.mean(0)) / x.std(0), y[:3000])
    net = fi.load(model).with_scaling(input_offset=x.mean(0), input_scale=x.std(0))
    return net.with_names(inputs=INPUTS, outputs=BANDS), (x[3000:], y[3000:])


def scene(random, size=96):
    """The true inputs of each pixel."""
    north, east = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    relief, bloom, banks = (
        stats.zscore(ndimage.gaussian_filter(random.normal(size=(size, size)), 7), None) for _ in INPUTS
    )
    depth = 0.8 + 8 * np.exp(-3 * (north**2 + east**2) + 0.1 * relief)
    return np.stack([depth, 0.8 * np.exp(0.4 * bloom), stats.norm.cdf(banks)], axis=-1).clip(LOW, HIGH)


def draw(maps, truth):
    figure = Figure((10, 5.6), layout="constrained")
    for k, panels in enumerate(figure.subplots(2, 3)):
        name, ends = INPUTS[k], {"vmin": truth[..., k].min(), "vmax": truth[..., k].max()}
        maps[name].copy(data=truth[..., k]).plot(ax=panels[0], **ends)
        maps[name].plot(ax=panels[1], **ends)
        maps[f"{name}_std"].plot(ax=panels[2], cmap="magma", robust=True)
        for panel, title in zip(panels, ("true", "fitted", "its standard error"), strict=True):
            panel.set(title=title, aspect="equal")
    figure.savefig("lake.png", dpi=90)


random = np.random.default_rng(0)
(net, unseen), truth = emulator(random), scene(random)
light, metres = reflectance(truth), 30.0 * np.arange(len(truth))
image = xr.DataArray(random.normal(light, 0.03 + 0.02 * light), {"north": metres, "east": metres, "band": BANDS})
chart = xr.DataArray(truth[..., 0] * random.lognormal(0, 0.25, truth.shape[:2]), dims=("north", "east"))

fit = fi.fit(
    net,
    image.chunk(north=32, east=32),
    noise=fi.relative(0.02, floor=0.03),
    prior={"depth": stats.lognorm(0.25, scale=chart), "algae": stats.lognorm(0.4, scale=0.8)},
    bounds=(LOW, HIGH),
    validation=unseen,
)
maps = fit.to_dataset().compute()  # only now is each block fitted, once
draw(maps, truth)

for k, name in enumerate(INPUTS):
    misses = np.abs(maps[name] - truth[..., k])
    holds = float((misses < 1.96 * maps[f"{name}_std"]).mean())
    print(f"{name}: the median miss is {float(misses.median()):.2g}, and {holds:.1%} lie within 1.96 errors")
    assert holds > 0.9
print(f"{float(maps['success'].mean()):.1%} of {maps['success'].size:,} pixels were fitted; wrote lake.png")
