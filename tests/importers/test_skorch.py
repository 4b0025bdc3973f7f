import numpy as np
import pandas as pd
import pytest
from round_trips import assert_inverts_and_proves
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from torch_graphs import Model, nn, torch

import fastinv as fi

skorch = pytest.importorskip("skorch")
pytestmark = pytest.mark.any_path
X = np.random.default_rng(0).normal(2, 3, (40, 4)).astype(np.float32)
Y, CLASSES = np.sin(X[:, :2]), np.digitize(X[:, 0], [0, 3])


def wrapped(kind, *last, width=4, **settings):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(width, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(), *last)
    return kind(module, max_epochs=2, train_split=None, verbose=0, **settings)


KINDS = {
    "regressor": lambda: (wrapped(skorch.NeuralNetRegressor, nn.Linear(6, 2)), Y),
    "probabilities": lambda: (wrapped(skorch.NeuralNetClassifier, nn.Linear(6, 3), nn.Softmax(1)), CLASSES),
    "logits": lambda: (wrapped(skorch.NeuralNetClassifier, nn.Linear(6, 3), criterion=nn.CrossEntropyLoss), CLASSES),
    "binary": lambda: (wrapped(skorch.NeuralNetBinaryClassifier, nn.Linear(6, 1)), np.float32(CLASSES > 0)),
}


@pytest.mark.parametrize("is_scaled", [False, True], ids=["alone", "in a pipeline"])
@pytest.mark.parametrize("kind", KINDS)
def test_wrappers(kind, is_scaled):
    wrapper, y = KINDS[kind]()
    model = (make_pipeline(StandardScaler(), wrapper) if is_scaled else wrapper).fit(X, y)
    net = fi.load(model, data=X)
    np.testing.assert_allclose(net(X), model.predict_proba(X), atol=1e-5)
    assert net.output_names == (None if kind == "regressor" else tuple(map(str, range(net.n_outputs))))
    assert_inverts_and_proves(net, lambda rows: model.predict_proba(np.float32(rows)), X)


def test_a_table_with_a_category_and_scaled_targets():
    table = pd.DataFrame({"size": X[:, 1].astype(float), "kind": np.array(["a", "b", "c"])[CLASSES]})
    single = FunctionTransformer(lambda x: x.astype(np.float32))
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    model = TransformedTargetRegressor(
        make_pipeline(encoder, single, KINDS["regressor"]()[0]), transformer=StandardScaler()
    )
    net = fi.load(model.fit(table, Y), data=table)
    assert net.categories == {"kind": ("a", "b", "c")}
    np.testing.assert_allclose(net(table), model.predict(table), atol=1e-5)


def test_searches_and_votes():
    wrapper = KINDS["logits"]()[0]
    votes = VotingClassifier([("net", wrapper), ("line", LogisticRegression())], voting="soft")
    for model in (GridSearchCV(wrapper, {"lr": [0.01, 0.1]}, cv=2), votes):
        np.testing.assert_allclose(fi.load(model.fit(X, CLASSES))(X), model.predict_proba(X), atol=1e-5)


def test_images_and_further_results():
    module = Model(lambda x, conv: (conv(x).mean((2, 3)), x), nn.Conv2d(1, 2, 2))
    wrapper, images = skorch.NeuralNetRegressor(module).initialize(), X.reshape(-1, 1, 2, 2)
    np.testing.assert_allclose(fi.load(wrapper, example=images[:2])(X), wrapper.predict(images), atol=1e-5)


def test_refusals():
    class Clipped(skorch.NeuralNetRegressor):
        def predict_proba(self, X):
            return super().predict_proba(X).clip(0, 0.1)

    with pytest.raises(ValueError, match="not fitted"):
        fi.load(KINDS["regressor"]()[0])
    with pytest.raises(ValueError, match="disagrees"):
        fi.load(wrapped(Clipped).initialize())
