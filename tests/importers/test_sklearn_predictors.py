"""Linear models, kernel models, Gaussian processes, and models that hold others."""

import numpy as np
import pandas as pd
import pytest
from round_trips import assert_inverts_and_proves
from scipy import sparse
from sklearn import ensemble, linear_model, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import CCA, PLSRegression
from sklearn.decomposition import KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor, RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import fastinv as fi
from fastinv._graph._network import graph_of, is_chain
from fastinv._graph._structure import blocks_of, factors_of

pytestmark = [pytest.mark.any_path, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3)) * [1, 2, 0.5] + [0, 3, -1]
PAIR = np.column_stack([2 + np.sin(X[:, 0]) + X[:, 2] / 4, np.exp(X[:, 1] / 8)])
Y = PAIR[:, 0]
TWO, THREE = np.where(Y > 1.8, "high", "low"), np.array(["a", "b", "c"])[np.digitize(Y, [1.3, 2.1])]
ROWS = np.vstack([X, 2 * RANDOM.normal(size=(40, 3))])
MLP, CLASSIFIER = (
    kind(hidden_layer_sizes=(5,), activation="tanh", max_iter=20, random_state=0)
    for kind in (MLPRegressor, MLPClassifier)
)


def loaded(model, y, method="predict", x=X):
    model = clone(model)
    model.set_params(**{key: 0 for key in model.get_params() if key.endswith("random_state")}).fit(x, y)
    net, predict = fi.load(model), getattr(model, method)
    rows = ROWS[:, : x.shape[1]]
    np.testing.assert_allclose(net(rows), predict(rows).reshape(len(rows), -1), rtol=1e-7, atol=1e-7)
    return net, predict


def process(kernel, **settings):
    return GaussianProcessRegressor(kernel, alpha=1e-2, optimizer=None, **settings)


LINEAR = """LinearRegression Ridge RidgeCV ElasticNetCV Lars LassoLarsIC OrthogonalMatchingPursuit BayesianRidge
ARDRegression HuberRegressor TheilSenRegressor RANSACRegressor SGDRegressor PoissonRegressor
GammaRegressor TweedieRegressor"""


@pytest.mark.parametrize(
    "model",
    [
        *(getattr(linear_model, name)() for name in LINEAR.split()),
        linear_model.Lasso(0.01),
        linear_model.QuantileRegressor(alpha=0),
        linear_model.TweedieRegressor(power=1.5),
        svm.LinearSVR(),
        svm.SVR(kernel="linear"),
        KernelRidge(),
        PLSRegression(),
    ],
    ids=repr,
)
def test_a_linear_model_is_one_layer(model):
    net, _ = loaded(model, Y)
    assert is_chain(net) and sum(factors_of(block).size for block in blocks_of(graph_of(net))) == 3


@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept=False),
        linear_model.MultiTaskLasso(0.01),
        PLSRegression(scale=False),
        CCA(1),
        *(KernelRidge(kernel=name) for name in ("rbf", "poly", "laplacian", "sigmoid", "cosine")),
        KernelRidge(kernel=kernels.Matern()),
        make_pipeline(Nystroem(n_components=20), Ridge()),
        make_pipeline(Nystroem("poly", degree=2, coef0=0.5, n_components=8), Ridge()),
        make_pipeline(RBFSampler(gamma="scale"), Ridge()),
        make_pipeline(KernelPCA(5, kernel="rbf"), Ridge()),
        MultiOutputRegressor(MLP),
        MultiOutputRegressor(make_pipeline(StandardScaler(), svm.NuSVR())),
        RegressorChain(svm.SVR(kernel="poly", coef0=1), order=[1, 0]),
        ensemble.BaggingRegressor(MLP, 4, max_features=2, bootstrap_features=True),
        TransformedTargetRegressor(process(kernels.RBF()), func=np.log, inverse_func=np.exp),
    ],
    ids=repr,
)
def test_regressors_of_two_outputs(model):
    assert loaded(model, PAIR)[0].n_outputs == 2


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        2.0 * kernels.RBF([1, 2, 3]) + kernels.WhiteKernel(0.1),
        *(kernels.Matern([1, 2, 3], nu=nu) for nu in (0.5, 1.5, 2.5, np.inf)),
        kernels.RationalQuadratic(2, 0.7) + kernels.ConstantKernel(3),
        kernels.DotProduct(0.5) ** 2 * kernels.RBF(4) + kernels.DotProduct(),
        kernels.ExpSineSquared(2, 200) + kernels.WhiteKernel(),
        kernels.PairwiseKernel(0.3, metric="laplacian"),
    ],
    ids=repr,
)
def test_the_mean_of_a_gaussian_process(kernel):
    assert loaded(process(kernel, normalize_y=True), PAIR)[0].n_outputs == 2


def test_a_periodic_process_on_a_line():
    net, predict = loaded(process(kernels.ExpSineSquared(1, 6) * kernels.RBF(9)), Y, x=X[:, :1])
    assert_inverts_and_proves(net, predict, X[:, :1])


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        linear_model.SGDClassifier("log_loss", alpha=0.1),
        LinearDiscriminantAnalysis(),
        OneVsRestClassifier(LogisticRegression()),
        ensemble.BaggingClassifier(CLASSIFIER, 3, max_features=2),
        ensemble.VotingClassifier(
            [("a", CLASSIFIER), ("b", "drop"), ("c", LogisticRegression())], voting="soft", weights=[1, 2, 3]
        ),
        CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers_give_their_probabilities(model, labels):
    assert loaded(model, labels, "predict_proba")[0].output_names == tuple(np.unique(labels))


@pytest.mark.parametrize(
    ("model", "labels", "names"),
    [
        (svm.SVC(), TWO, None),
        (svm.NuSVC(kernel="sigmoid", gamma=0.02), TWO, None),
        (svm.SVC(decision_function_shape="ovo"), THREE, ("a vs b", "a vs c", "b vs c")),
        (OneVsRestClassifier(svm.SVC()), THREE, ("a", "b", "c")),
        (svm.LinearSVC(), THREE, ("a", "b", "c")),
        (linear_model.RidgeClassifier(), TWO, None),
        (linear_model.Perceptron(), THREE, ("a", "b", "c")),
        (svm.OneClassSVM(), None, None),
        (linear_model.SGDOneClassSVM(), None, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_classifiers_give_their_scores(model, labels, names):
    assert loaded(model, labels, "decision_function")[0].output_names == names


def test_a_classifier_of_several_targets_joins_their_probabilities():
    model = MultiOutputClassifier(CLASSIFIER).fit(X, np.column_stack([TWO, THREE]))
    net = fi.load(model)
    assert net.output_names == ("y0=high", "y0=low", "y1=a", "y1=b", "y1=c")
    np.testing.assert_allclose(net(ROWS), np.hstack(model.predict_proba(ROWS)), atol=1e-12)


def test_a_model_that_was_fitted_on_a_sparse_matrix():
    model = svm.SVR().fit(sparse.csr_matrix(X), Y)
    np.testing.assert_allclose(fi.load(model)(ROWS)[:, 0], model.predict(ROWS), atol=1e-12)


def test_members_may_encode_categories():
    table = pd.DataFrame({"size": X[:, 0], "kind": THREE})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    members = [(name, make_pipeline(encoder, last)) for name, last in (("a", svm.SVR()), ("b", MLP))]
    model = ensemble.VotingRegressor(members).fit(table, Y)
    net = fi.load(model, data=table)
    assert net.categories == {"kind": ("a", "b", "c")}
    np.testing.assert_allclose(np.ravel(net(table)), model.predict(table), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (linear_model.PoissonRegressor(), Y, "predict"),
        (LogisticRegression(), THREE, "predict_proba"),
        (svm.SVR(), Y, "predict"),
        (svm.SVC(), TWO, "decision_function"),
        (KernelRidge(0.1, kernel="laplacian"), Y, "predict"),
        (make_pipeline(RBFSampler(gamma=0.2), Ridge()), Y, "predict"),
        (process(kernels.RBF(2)), PAIR, "predict"),
        (process(kernels.Matern(2, nu=2.5)), Y, "predict"),
        (ensemble.BaggingRegressor(MLP, 4), Y, "predict"),
        (ensemble.StackingRegressor([("a", MLP), ("b", svm.SVR())], cv=2, passthrough=True), Y, "predict"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_inversions_and_proofs(model, y, method):
    assert_inverts_and_proves(*loaded(model, y, method), X)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (DecisionTreeRegressor(), Y, "DecisionTreeRegressor: trees are flat.*fit a network"),
        (ensemble.RandomForestClassifier(2), TWO, "RandomForestClassifier: trees"),
        (make_pipeline(StandardScaler(), ensemble.GradientBoostingRegressor(n_estimators=2)), Y, "step.*trees"),
        (ensemble.HistGradientBoostingRegressor(max_iter=2), Y, "trees"),
        (ensemble.BaggingRegressor(), Y, "a member of the model is a DecisionTreeRegressor: trees"),
        (ensemble.AdaBoostRegressor(n_estimators=2), Y, "trees"),
        (KNeighborsRegressor(), Y, "nearest rows"),
        (GaussianProcessClassifier(optimizer=None), TWO, "GaussianProcessClassifier, which.*fit a network"),
        (svm.SVC(), THREE, "votes.*'ovo'"),
        (ensemble.VotingClassifier([("a", CLASSIFIER)]), TWO, "voting='soft'"),
        (ensemble.BaggingClassifier(svm.LinearSVC(), 2), TWO, "needs probabilities"),
        (linear_model.SGDClassifier("modified_huber"), THREE, "jump"),
        (CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2), TWO, "'isotonic'"),
        (CalibratedClassifierCV(CLASSIFIER, cv=2), TWO, "probabilities of its own"),
        (process(kernels.Matern(nu=1.0)), Y, "Bessel"),
        (KernelRidge(kernel=np.dot), Y, "kernel 'dot'"),
        (svm.SVR(epsilon=9), Y, "no support vectors"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refusals_say_what_to_do(model, y, message):
    with pytest.raises(ValueError, match=message):
        fi.load(model.fit(X, y))


def test_a_process_that_is_not_fitted_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        fi.load(GaussianProcessRegressor())
