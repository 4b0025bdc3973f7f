"""Fitted scikit-learn models."""

import warnings
from typing import Any

import numpy as np
from sklearn.neural_network import MLPRegressor

from .._network import Network


def from_sklearn(model: Any) -> Network:
    if not isinstance(model, MLPRegressor):
        raise TypeError(f"cannot load a {type(model).__name__}; of scikit-learn's models, only MLPRegressor is read")
    if not hasattr(model, "coefs_"):
        raise ValueError("the MLPRegressor is not fitted; call its fit method first")
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    network = Network.from_arrays([weights.T for weights in model.coefs_], model.intercepts_, activations)

    # A subclass, or a later scikit-learn, may predict something other than these layers.
    probes = np.random.default_rng(0).standard_normal((32, network.n_inputs))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = np.reshape(model.predict(probes), (len(probes), -1))
    ours = network(probes)
    if theirs.shape != ours.shape or not np.allclose(ours, theirs, rtol=1e-6, atol=1e-6 * np.abs(ours).max()):
        raise ValueError(f"{type(model).__name__}.predict disagrees with the model's own layers, so it was not loaded")
    return network.with_names(inputs=getattr(model, "feature_names_in_", None))
