import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import fastinv as fi

pytestmark = [pytest.mark.any_path, pytest.mark.filterwarnings("ignore::UserWarning")]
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


def small(kind=MLPRegressor, **options):
    return kind(hidden_layer_sizes=(5,), max_iter=5, random_state=0, **options)


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


RAW = X * [1, 30, 1e-3, 500] + [0, 100, 5, -2e3]
FAR = RAW.mean(axis=0) + 5 * (RAW - RAW.mean(axis=0))
STEPS = [
    *(StandardScaler(with_mean=mean, with_std=std) for mean in (True, False) for std in (True, False)),
    *(RobustScaler(with_centering=centre, with_scaling=scale) for centre in (True, False) for scale in (True, False)),
    RobustScaler(quantile_range=(10, 60), unit_variance=True),
    MinMaxScaler(),
    MinMaxScaler((-2, 3), clip=True),
    MaxAbsScaler(),
    PCA(3),
    PCA(3, whiten=True),
    TruncatedSVD(2),
    make_pipeline(SimpleImputer(), StandardScaler(), PCA(2), MinMaxScaler()),
    make_pipeline(VarianceThreshold(0.1), StandardScaler()),
    make_column_transformer((StandardScaler(), [3, 1]), (MinMaxScaler(), [2]), remainder="passthrough"),
    make_column_transformer((StandardScaler(), [3, 1])),
    "passthrough",
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: " ".join(str(step).split())[:60])
def test_steps_before_the_network(step):
    model = Pipeline([("before", step), ("mlp", small())]).fit(RAW, Y)
    for source in (model, unpickled(model)):
        np.testing.assert_allclose(fi.load(source)(FAR), model.predict(FAR), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("gap", [np.nan, float("nan"), np.float32("nan"), pd.NA], ids=repr)
def test_an_imputer_is_passed_over_however_its_gaps_are_spelt(gap):
    gappy = np.where(np.eye(*X.shape), np.nan, X)
    model = unpickled(make_pipeline(SimpleImputer(missing_values=gap), small()).fit(gappy, Y))
    np.testing.assert_allclose(fi.load(model)(X), model.predict(X), atol=1e-13)


@pytest.mark.parametrize("options", [{"missing_values": 0}, {"missing_values": -1.0}])
def test_an_imputer_that_changes_numbers_is_refused(options):
    with pytest.raises(ValueError, match="is a SimpleImputer"):
        fi.load(unpickled(make_pipeline(SimpleImputer(**options), small()).fit(X, Y)))


@pytest.mark.parametrize(
    "how",
    [
        {"transformer": StandardScaler()},
        {"transformer": StandardScaler(with_mean=False)},
        {"transformer": MinMaxScaler((-1, 1), clip=True)},
        {"transformer": make_pipeline(StandardScaler(), PCA(1, whiten=True)), "check_inverse": False},
        {"func": np.log, "inverse_func": np.exp},
        {"func": np.log1p, "inverse_func": np.expm1},
    ],
)
def test_transformed_targets(how):
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), small()), **how).fit(RAW, 50 * Y)
    for source in (model, unpickled(model)):
        np.testing.assert_allclose(fi.load(source)(FAR), model.predict(FAR), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("labels", [["no", "yes"], ["c", "a", "b"], [3, 7]])
def test_classifiers_give_predict_proba_and_keep_their_names(labels):
    frame, y = pd.DataFrame(RAW, columns=list("wxyz")), np.resize(labels, 60)
    search = GridSearchCV(make_pipeline(StandardScaler(), small(MLPClassifier)), {"mlpclassifier__alpha": [1, 2]}, cv=2)
    net, wanted = fi.load(search.fit(frame, y), data=frame), search.predict_proba(frame)
    assert net.input_names == tuple("wxyz") and net.output_names == tuple(map(str, sorted(labels)))
    np.testing.assert_allclose(net(frame[list("zyxw")]), wanted, atol=1e-12)
    result = fi.invert(net, wanted)
    assert result.success.all()
    assert np.all(np.abs(search.predict_proba(pd.DataFrame(result.x, columns=frame.columns)) - wanted) <= result.tol)


def test_a_multilabel_classifier_has_one_probability_per_label():
    model = small(MLPClassifier).fit(X, X[:, :3] > 0)
    np.testing.assert_allclose(fi.load(model)(X), model.predict_proba(X), atol=1e-13)


@pytest.mark.parametrize(
    "step",
    [
        PolynomialFeatures(3),
        PolynomialFeatures(interaction_only=True, include_bias=False),
        *(Normalizer(norm) for norm in ("l1", "l2", "max")),
        make_union(PCA(2), FunctionTransformer(np.sin)),
        make_column_transformer((FunctionTransformer(np.log), [0, 2]), (MinMaxScaler(clip=True), [1])),
    ],
    ids=lambda step: " ".join(str(step).split())[:60],
)
def test_steps_that_are_not_affine(step):
    model = make_pipeline(step, small()).fit(np.exp(X), Y)
    np.testing.assert_allclose(fi.load(model)(np.exp(2 * X)), model.predict(np.exp(2 * X)), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("step", [Binarizer(), FunctionTransformer(np.floor)])
def test_an_unknown_step_is_named(step):
    with pytest.raises(ValueError, match=f"step 'odd' is a {type(step).__name__}.*apply this one yourself"):
        fi.load(Pipeline([("odd", step), ("mlp", small())]).fit(X, Y))
