"""Trains the networks that `fastinv demo` inverts: python tools/train_demo.py

The data's credit is in fastinv/_cli/demo_data.md.
"""

from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPRegressor

import fastinv as fi

FOLDER = Path(__file__).parents[1] / "fastinv/_cli"
OUTPUTS = ["color_intensity", "hue"]


def train(name: str, inputs: list[str], hidden: tuple[int, ...], activation: str, alpha: float) -> None:
    wine = load_wine()
    x, y = (wine.data[:, [wine.feature_names.index(column) for column in names]] for names in (inputs, OUTPUTS))
    standard_x, standard_y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (x, y))
    model = MLPRegressor(
        hidden_layer_sizes=hidden,
        activation=activation,
        alpha=alpha,
        learning_rate_init=0.01,
        max_iter=5000,
        random_state=0,
    )
    score = cross_val_score(model, standard_x, standard_y, cv=KFold(5, shuffle=True, random_state=0)).mean()
    net = fi.load(model.fit(standard_x, standard_y)).with_scaling(
        input_offset=x.mean(axis=0), input_scale=x.std(axis=0), output_offset=y.mean(axis=0), output_scale=y.std(axis=0)
    )
    net.with_names(inputs=inputs, outputs=OUTPUTS).with_data(x).save(FOLDER / name, data=True)
    print(f"{name}: {net}, cross-validated R^2 {score:.2f}")


if __name__ == "__main__":
    chemistry = [name for name in load_wine().feature_names if name not in OUTPUTS]
    train("demo_narrowing.npz", chemistry, (4,), "tanh", alpha=2.0)
    train("demo_widening.npz", ["alcohol", "malic_acid", "flavanoids", "proline"], (32, 32), "relu", alpha=1.0)
