"""What each step of a model does to one row."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA, IncrementalPCA, KernelPCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

from ..._graph import _symbolic as sym
from ..._support._arrays import Floats
from ._columns import RawColumns, only_fills_gaps
from ._curves import power_transformed, power_undone, quantile_transformed, quantile_undone, spline_transformed
from ._functions import applied
from ._kernel_values import normalised, pairwise
from ._predictors import predicted
from ._steps import is_skorch, refusal, steps_of, transformed

_SCALERS = (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler)
_FILLS_NAN = (
    "it may fill in the NaN of an earlier root, logarithm, power or quotient; "
    "impute before that function, or clip the function's argument"
)


def _affine(scaler: Any) -> tuple[Any, Any]:
    """The scaler gives (x - offset) / scale."""
    if isinstance(scaler, MinMaxScaler):
        return -scaler.min_ / scaler.scale_.astype(np.float64), 1 / scaler.scale_.astype(np.float64)
    # StandardScaler records the mean even where it does not subtract it.
    centre = getattr(scaler, "center_", None) if not getattr(scaler, "with_mean", False) else scaler.mean_
    return 0.0 if centre is None else centre, 1.0 if scaler.scale_ is None else scaler.scale_.astype(np.float64)


def _spreads(pca: Any) -> Floats:
    spreads = np.sqrt(pca.explained_variance_.astype(np.float64)) if pca.whiten else np.ones(len(pca.components_))
    return np.asarray(np.maximum(spreads, np.finfo(pca.explained_variance_.dtype).eps))


def _side_by_side(x: sym.Value, step: Any, raw: RawColumns) -> sym.Value:
    parts = []
    for label, transformer, *_ in step.transformer_list if isinstance(step, FeatureUnion) else step.transformers_:
        own = x if isinstance(step, FeatureUnion) else x[np.array(step._transformer_to_input_indices[label], int)]
        if own.size and not (isinstance(transformer, str) and transformer == "drop"):
            raw.note_routed(own)
            part = forward(own, transformer, f"transformer {label!r}", raw)
            parts.append(sym.scale(part, (step.transformer_weights or {}).get(label, 1.0)))
    return sym.concatenate(parts)


def _monomials(x: sym.Value, powers: Any) -> sym.Value:
    sym.require_width([len(powers), degree := max(powers.sum(axis=1).max(), 1)])
    # The factors of each, with the position of a one where there are too few.
    factors = (powers.cumsum(axis=1)[:, None] <= np.arange(degree)[:, None]).sum(axis=2)
    return sym.reduce_prod(sym.concatenate([x, [1.0]])[factors], -1)


def _kernel_features(x: sym.Value, step: Any) -> sym.Value:
    if isinstance(step, RBFSampler):
        waves = sym.activate(sym.dense(x, step.random_weights_.T, step.random_offset_), "cos")
        return waves * (2 / step.n_components) ** 0.5
    if isinstance(step, Nystroem):
        return sym.dense(pairwise(x, step.components_, step.kernel, step._get_kernel_params()), step.normalization_)
    values = pairwise(x, step.X_fit_, step.kernel, {"gamma": step.gamma_, "degree": step.degree, "coef0": step.coef0})
    axes = (step.eigenvectors_ / np.sqrt(np.where(step.eigenvalues_ == 0, np.inf, step.eigenvalues_))).T
    means = step._centerer.K_fit_all_ - step._centerer.K_fit_rows_
    return sym.dense(values, axes - axes.mean(axis=1, keepdims=True), axes @ means)


def _scaled(x: sym.Value, scaler: Any) -> sym.Value:
    offset, scale = _affine(scaler)
    x = sym.scale(x, 1 / scale, -offset / scale)
    return sym.clip(x, *getattr(scaler, "feature_range", (-1, 1))) if getattr(scaler, "clip", False) else x


def _imputed(x: sym.Value, step: Any, raw: RawColumns) -> sym.Value:
    """It also fills in the NaN of an earlier function."""
    y = raw.imputed(x, step)
    if not sym.may_be_nan(x).any() or step.missing_values is None or isinstance(step.missing_values, str):
        return y
    if not isinstance(step, SimpleImputer) or step.add_indicator:
        return sym.jump(y, _FILLS_NAN)
    fills = transformed(step, np.full((1, x.size), np.nan))[0]
    return sym.stack([sym.filled(value, fill, _FILLS_NAN) for value, fill in zip(y, fills, strict=True)])


def _through(x: sym.Value, step: Any, raw: RawColumns) -> sym.Value | None:
    """None for a step that is not known."""
    if isinstance(step, _SCALERS):
        return _scaled(x, step)
    if isinstance(step, PCA | IncrementalPCA):
        return sym.dense(x - step.mean_, step.components_ / _spreads(step)[:, None])
    if isinstance(step, TruncatedSVD):
        return sym.dense(x, step.components_)
    if isinstance(step, SelectorMixin):
        return x[step.get_support(indices=True)]
    if isinstance(step, ColumnTransformer | FeatureUnion):
        return _side_by_side(x, step, raw)
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return raw.encoded(x, step)
    if isinstance(step, PolynomialFeatures):
        return _monomials(x, step.powers_)
    if isinstance(step, PowerTransformer):
        return _scaled(power_transformed(x, step), step._scaler) if step.standardize else power_transformed(x, step)
    if isinstance(step, QuantileTransformer):
        return quantile_transformed(x, step)
    if isinstance(step, SplineTransformer) and step.degree:
        takes_gaps, y = getattr(step, "handle_missing", "error") != "error", spline_transformed(x, step)
        raw.takes_gaps |= takes_gaps
        return sym.jump(y, _FILLS_NAN) if takes_gaps and sym.may_be_nan(x).any() else y
    if isinstance(step, Normalizer):
        return normalised(x, step.norm)
    if isinstance(step, RBFSampler | Nystroem | KernelPCA):
        return _kernel_features(x, step)
    if isinstance(step, FunctionTransformer):
        return applied(step.func, step.kw_args, x, getattr(step, "feature_names_in_", ()))
    return _imputed(x, step, raw) if only_fills_gaps(step) else None


def _prediction(x: sym.Value, step: Any, name: str, raw: RawColumns) -> sym.Value | None:
    if isinstance(step, TransformedTargetRegressor):
        return _backward(forward(x, step.regressor_, "the regressor", raw, predicts=True), step.transformer_)
    return predicted(x, step, lambda own, member: forward(own, member, f"a member of {name}", raw, predicts=True))


def forward(x: sym.Value, model: Any, label: str, raw: RawColumns, predicts: bool = False) -> sym.Value:
    """If the model predicts, its last step does. Some, such as a vote, could transform too."""
    for k, (name, step) in enumerate(steps := steps_of(model, label), 1):
        # Only a user's function may give NaN or take an infinity. The other steps raise an error instead.
        is_strict = not (isinstance(step, FunctionTransformer | ColumnTransformer | FeatureUnion) or is_skorch(step))
        keeps_clear = is_strict and not sym.may_be_nan(x).any()
        if isinstance(x, sym.Tensor):
            x.trace.place = name
        if is_strict:
            sym.note_checked(x)
        is_predictor = predicts and k == len(steps) and hasattr(step, "predict")
        if (x := _prediction(x, step, name, raw) if is_predictor else _through(x, step, raw)) is None:
            raise refusal(step, name, is_predictor)
        if keeps_clear:
            sym.note_never_nan(x)
    return x


def _undone(y: sym.Value, step: Any) -> sym.Value | None:
    if isinstance(step, _SCALERS):
        return sym.scale(y, *_affine(step)[::-1])
    if isinstance(step, PCA | IncrementalPCA):
        return sym.dense(y, step.components_.T * _spreads(step), step.mean_)
    if isinstance(step, PowerTransformer):
        return power_undone(_undone(y, step._scaler) if step.standardize else y, step)
    if isinstance(step, QuantileTransformer):
        return quantile_undone(y, step)
    return applied(step.inverse_func, step.inv_kw_args, y, ()) if isinstance(step, FunctionTransformer) else None


def _backward(y: sym.Value, transformer: Any) -> sym.Value:
    for name, step in reversed(steps_of(transformer, "the target's transformer")):
        if (y := _undone(y, step)) is None:
            raise ValueError(
                f"{name} is a {type(step).__name__} whose inverse fastinv does not read; "
                "load the model's regressor_, and transform the targets yourself"
            )
    return y
