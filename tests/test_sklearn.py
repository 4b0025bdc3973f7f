import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

import fastinv as fi

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(60, 4))
Y = np.exp(0.3 * X[:, :2])


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["two outputs", "one output"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_regressor_predicts_the_same(activation, y, dtype):
    model = MLPRegressor(hidden_layer_sizes=(4, 4), activation=activation, max_iter=5).fit(X.astype(dtype), y)
    np.testing.assert_allclose(fi.load(model, data=X)(X), model.predict(X).reshape(60, -1), atol=1e-13)


def test_poisson_loss_ends_in_exp():
    model = MLPRegressor(loss="poisson", hidden_layer_sizes=(4,), max_iter=5).fit(X, Y)
    np.testing.assert_allclose(fi.load(model)(X), model.predict(X), rtol=1e-13)


def test_what_is_not_understood_is_refused():
    class Clipped(MLPRegressor):
        def predict(self, X):
            return super().predict(X).clip(0, 0.1)

    with pytest.raises(ValueError, match="disagrees"):
        fi.load(Clipped(max_iter=5).fit(X, Y))
    with pytest.raises(ValueError, match="not fitted"):
        fi.load(MLPRegressor())
    with pytest.raises((TypeError, ValueError), match="Ridge"):
        fi.load(Ridge().fit(X, Y))
