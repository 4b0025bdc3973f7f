"""The last step of a model: what it predicts for one row."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, svm
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import CCA, PLSCanonical, PLSRegression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor, RegressorChain
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ..._graph import _symbolic as sym
from ._kernel_values import covariances, pairwise
from ._steps import dense_array, is_skorch, steps_of

# Follows a model that is part of this one.
Follow = Callable[[sym.Value, Any], sym.Value]

_SVC = (svm.SVC, svm.NuSVC)
_GLM = (linear_model.PoissonRegressor, linear_model.GammaRegressor, linear_model.TweedieRegressor)


def method_of(model: Any) -> str:
    """The one whose results are the network's outputs. An SVC's probabilities come of an iteration."""
    last = steps_of(model, "the model")[-1][1]
    if hasattr(last, "predict_proba") and not isinstance(last, _SVC):
        return "predict_proba"
    return "decision_function" if hasattr(last, "decision_function") else "predict"


def output_names(step: Any, count: int) -> Any:
    if isinstance(step, MultiOutputClassifier):
        return [f"y{k}={label}" for k, labels in enumerate(step.classes_) for label in labels]
    classes = getattr(step, "classes_", ())
    if isinstance(step, _SVC) and count > 1:
        return [f"{first} vs {second}" for first, second in combinations(classes, 2)]
    return classes if len(classes) == count else None


def _mlp(x: sym.Value, model: Any) -> sym.Value:
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, bias, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        x = sym.dense(x, weights.T, bias)
        x = sym.softmax(x) if activation == "softmax" else sym.activate(x, activation)
    return _shares(x, False) if isinstance(model, MLPClassifier) else x


def _shares(chances: sym.Value, are_rivals: bool = True) -> sym.Value:
    """From the chance of each class against the rest."""
    if chances.size == 1:
        return sym.concatenate([1 - chances, chances])
    return chances / sym.reduce_sum(chances) if are_rivals else chances


def _scores(x: sym.Value, model: Any) -> sym.Value:
    return sym.dense(x, dense_array(model.coef_).reshape(-1, x.size), np.ravel(model.intercept_))


def _linear(x: sym.Value, model: Any) -> sym.Value:
    y = _scores(x, model)
    if isinstance(model, _GLM):
        return sym.activate(y, "exp") if type(model._base_loss.link).__name__ == "LogLink" else y
    if not hasattr(model, "predict_proba"):
        return y
    if getattr(model, "loss", None) == "modified_huber":
        if y.size > 1:
            raise ValueError("its probabilities jump where no class has any; fit it with loss='log_loss'")
        return _shares(sym.clip((y + 1) / 2, 0, 1))
    is_one_by_one = isinstance(model, linear_model.SGDClassifier) or getattr(model, "multi_class", None) == "ovr"
    if y.size == 1 or is_one_by_one or getattr(model, "solver", None) == "liblinear":
        return _shares(sym.activate(y, "sigmoid"))
    return sym.softmax(y)


def _kernel_sum(x: sym.Value, model: Any, centres: Any, weights: Any, gamma: Any, bias: Any = None) -> sym.Value:
    if isinstance(model.kernel, str) and model.kernel == "linear":
        return sym.dense(x, weights @ dense_array(centres), bias)
    settings = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    return sym.dense(pairwise(x, centres, model.kernel, settings), weights, bias)


def _support_vector_scores(x: sym.Value, model: Any) -> sym.Value:
    """A classifier of many classes has a score for each pair."""
    weights = dense_array(model.dual_coef_)
    if len(weights) > 1:
        owners, classes = np.repeat(np.arange(len(weights) + 1), model.n_support_), range(len(weights) + 1)
        weights = np.array(
            [weights[j - 1] * (owners == i) + weights[i] * (owners == j) for i, j in combinations(classes, 2)]
        )
        if model.decision_function_shape != "ovo":
            raise ValueError("its scores count votes, so they jump; set its decision_function_shape to 'ovo'")
    if callable(model.kernel) or not weights.size:
        raise ValueError("it keeps no support vectors; fit it with a kernel that has a name, and a smaller epsilon")
    return _kernel_sum(x, model, model.support_vectors_, weights, model._gamma, model.intercept_)


def _gaussian_process_mean(x: sym.Value, model: Any) -> sym.Value:
    centres = dense_array(model.X_train_)
    y = sym.dense(covariances(x, centres, model.kernel_), model.alpha_.reshape(len(centres), -1).T)
    return sym.scale(y, model._y_train_std, model._y_train_mean)


def _member(x: sym.Value, member: Any, follow: Follow) -> sym.Value:
    y = follow(x, member)
    if method_of(member) == "decision_function":
        raise ValueError(f"it needs probabilities, and of a {type(member).__name__} only the scores are read")
    return y


def _mean(parts: list[sym.Value], weights: Any = None) -> sym.Value:
    shares = np.ones(len(parts)) if weights is None else np.array(weights, np.float64)
    return sym.matmul(shares / shares.sum(), sym.stack(parts))


def _bagged(x: sym.Value, model: Any, follow: Follow) -> sym.Value:
    parts = []
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        y = _member(x[columns], member, follow)
        # A member's sample may have lacked a class.
        parts.append(sym.overwrite(np.zeros(model.n_classes_), member.classes_, y) if is_classifier(model) else y)
    return _mean(parts)


def _chained(x: sym.Value, model: Any, follow: Follow) -> sym.Value:
    known = x
    for member in model.estimators_:
        known = sym.concatenate([known, follow(known, member)])
    return known[x.size :][np.argsort(model.order_)]


def _calibrated(x: sym.Value, fold: Any, follow: Follow) -> sym.Value:
    """Releases of scikit-learn differ in what a calibrator reads of a classifier that has probabilities."""
    if fold.method != "sigmoid":
        raise ValueError(f"its method is {fold.method!r}; only 'sigmoid' is read")
    if hasattr(fold.estimator, "predict_proba"):
        raise ValueError("it calibrates a classifier that has probabilities of its own; load that one itself")
    y = follow(x, fold.estimator)
    gains, shifts = np.array([(each.a_, each.b_) for each in fold.calibrators], np.float64).T
    return _shares(sym.activate(sym.scale(y, -gains, -shifts), "sigmoid"))


def _combined(x: sym.Value, model: Any, follow: Follow) -> sym.Value | None:
    def members() -> list[sym.Value]:
        return [_member(x, member, follow) for member in model.estimators_]

    if isinstance(model, ensemble.BaggingRegressor | ensemble.BaggingClassifier):
        return _bagged(x, model, follow)
    if isinstance(model, ensemble.VotingRegressor | ensemble.VotingClassifier):
        if getattr(model, "voting", None) == "hard":
            raise ValueError("it counts votes, so its outputs jump; fit it with voting='soft'")
        return _mean(members(), model._weights_not_none)
    if isinstance(model, ensemble.StackingRegressor):
        return follow(sym.concatenate([*members(), *[x] * model.passthrough]), model.final_estimator_)
    if isinstance(model, MultiOutputRegressor | MultiOutputClassifier):
        return sym.concatenate(members())
    if isinstance(model, RegressorChain):
        return _chained(x, model, follow)
    if isinstance(model, OneVsRestClassifier) and not hasattr(model, "predict_proba"):
        return sym.concatenate([follow(x, member) for member in model.estimators_])
    if isinstance(model, OneVsRestClassifier):
        return _shares(sym.stack([y[1] for y in members()]), not model.multilabel_)
    if isinstance(model, CalibratedClassifierCV):
        return _mean([_calibrated(x, fold, follow) for fold in model.calibrated_classifiers_])
    return follow(x, model.estimator_) if isinstance(model, linear_model.RANSACRegressor) else None


def predicted(x: sym.Value, model: Any, follow: Follow) -> sym.Value | None:
    """None for a model that is not known."""
    if isinstance(model, MLPRegressor | MLPClassifier):
        return _mlp(x, model)
    if is_skorch(model):
        from .._torch._skorch import skorch_prediction

        return skorch_prediction(x, model)
    if isinstance(model, PLSRegression | PLSCanonical | CCA):
        return _scores(x - model._x_mean, model)
    if isinstance(model, linear_model.SGDOneClassSVM):
        return sym.dense(x, model.coef_[None], -model.offset_)
    if isinstance(model, (*_SVC, svm.SVR, svm.NuSVR, svm.OneClassSVM)):
        return _support_vector_scores(x, model)
    if isinstance(model, KernelRidge):
        return _kernel_sum(x, model, model.X_fit_, model.dual_coef_.reshape(len(model.dual_coef_), -1).T, model.gamma)
    if isinstance(model, GaussianProcessRegressor):
        return _gaussian_process_mean(x, model)
    is_linear = any(kind.__module__.startswith("sklearn.linear_model.") for kind in type(model).__mro__)
    return _linear(x, model) if is_linear and hasattr(model, "coef_") else _combined(x, model, follow)
