"""Convolutions, pooling, padding and upsampling. Each step is shown its input with the channels first."""

from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ..._support._arrays import Array
from ._activations import activation_of
from ._layer import KerasLayer, Step


def _spatial(step: Step, activates: bool = False) -> Step:
    def moved(layer: KerasLayer, x: sym.Value) -> sym.Value:
        if layer.version < (2,):
            raise ValueError("its meaning in Keras 1 depended on the back end")
        if layer.choice("data_format", "channels_last", "channels_first") == "channels_first":
            y = step(layer, x)
        else:
            y = step(layer, x.transpose(0, -1, *range(1, x.ndim - 1)))
            y = y.transpose(0, *range(2, y.ndim), 1)
        return activation_of(layer)(y) if activates else y

    return moved


def _each_axis(x: sym.Value, value: Any) -> list[int]:
    return [int(number) for number in np.broadcast_to(value, x.ndim - 2)]


def _same_padding(layer: KerasLayer, x: sym.Value, kernel: list[int], window: sym.Window) -> list[tuple[int, int]]:
    usual = sym.same_padding(x.shape[2:], kernel, window.strides, window.dilations)
    reach = (np.array(kernel) - 1) * window.dilations + 1
    _require_known_padding(layer, reach, window.strides)
    if layer.origin.backend != "theano":
        return usual
    if layer.kind.startswith("Separable") and not all(reach % 2):
        raise ValueError("on Theano, an even window gives it more outputs than Keras expects")
    # Theano pads alike on both sides, whatever the strides, and Keras cuts off the outputs that are too many.
    if "Pooling" not in layer.kind:
        before = reach // 2
    elif layer.kind.startswith("Average") and layer.version < (2, 2):
        raise ValueError("whether Theano counts its padding changed within Keras 2")
    else:
        before = np.maximum(reach - 1 - reach % 2, 0)
    return [(int(low), max(sum(pair) - int(low), 0)) for low, pair in zip(before, usual, strict=True)]


def _require_known_padding(layer: KerasLayer, reach: Array, strides: Any) -> None:
    """Back ends can only agree on "same" where an odd window moves by one."""
    if layer.origin.backend in ("cntk", "mxnet") and (max(strides) > 1 or not all(reach % 2)):
        raise ValueError(f"fastinv does not know how {layer.origin.backend} pads its windows")


def _window(layer: KerasLayer, x: sym.Value, kernel: list[int]) -> sym.Window:
    strides, dilations = _each_axis(x, layer["strides"] or kernel), _each_axis(x, layer.get("dilation_rate", 1))
    window, padding = sym.Window(strides, None, dilations), layer.choice("padding", "valid", "same", "causal")
    if padding == "valid":
        return window
    widths = _same_padding(layer, x, kernel, window) if padding == "same" else [((kernel[0] - 1) * dilations[0], 0)]
    return sym.Window(strides, widths, dilations)


def _kernel_and_bias(layer: KerasLayer) -> tuple[Array, Any]:
    """Theano's convolution flips its kernel, where the other back ends correlate. Its depthwise ones do not."""
    kernel, bias = layer.take(True, layer.get("use_bias", True))
    return np.flip(kernel, tuple(range(kernel.ndim - 2))) if layer.origin.backend == "theano" else kernel, bias


def _taps_last(kernel: Array) -> Array:
    """From (*taps, a, b) to (b, a, *taps)."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _conv(layer: KerasLayer, x: sym.Value) -> sym.Value:
    kernel, bias = _kernel_and_bias(layer)
    window = _window(layer, x, list(kernel.shape[:-2]))
    return sym.convolve(x, _taps_last(kernel), bias, window, layer.get("groups", 1))


def _by_channel(layer: KerasLayer, x: sym.Value, kernel: Array, bias: Any) -> sym.Value:
    layer.choice("groups", 1)
    taps = list(kernel.shape[:-2])
    return sym.convolve(x, _taps_last(kernel.reshape(*taps, 1, -1)), bias, _window(layer, x, taps), x.shape[1])


def _separable(layer: KerasLayer, x: sym.Value) -> sym.Value:
    depthwise, pointwise, bias = layer.take(True, True, layer.get("use_bias", True))
    return sym.convolve(_by_channel(layer, x, depthwise, None), _taps_last(pointwise), bias, sym.Window())


def _conv_transpose(layer: KerasLayer, x: sym.Value) -> sym.Value:
    kernel, bias = _kernel_and_bias(layer)
    layer.choice("groups", 1)
    strides, dilations = _each_axis(x, layer["strides"]), _each_axis(x, layer.get("dilation_rate", 1))
    reach, extra = (np.array(kernel.shape[:-2]) - 1) * dilations + 1, layer.get("output_padding")
    if layer.choice("padding", "valid", "same") == "valid":
        before, total = 0 * reach, np.minimum(reach - strides, 0) if extra is None else -np.array(extra)
    else:
        total = reach - strides if extra is None else reach // 2 * 2 - np.array(extra)
        before = reach // 2 if layer.origin.backend == "theano" else np.maximum(total // 2, 0)
        _require_known_padding(layer, reach, strides)
    window = sym.Window(strides, np.transpose([before, total - before]).tolist(), dilations)
    return sym.convolve_transposed(x, _taps_last(kernel), bias, window)


def _pool(layer: KerasLayer, x: sym.Value) -> sym.Value:
    kernel = _each_axis(x, layer["pool_size"])
    return (sym.max_pool if layer.kind.startswith("Max") else sym.average_pool)(x, kernel, _window(layer, x, kernel))


def _global_pool(layer: KerasLayer, x: sym.Value) -> sym.Value:
    pool = sym.reduce_max if "Max" in layer.kind else sym.reduce_mean
    return pool(x, range(2, x.ndim), bool(layer.get("keepdims")))


def _padded(x: sym.Value, widths: Any) -> sym.Value:
    return sym.pad(x, [(0, 0), (0, 0), *np.broadcast_to(widths, (x.ndim - 2, 2)).tolist()])


def _upsample(layer: KerasLayer, x: sym.Value) -> sym.Value:
    is_linear = layer.choice("interpolation", "nearest", "bilinear") == "bilinear"
    if is_linear and layer.version < (2, 4):
        raise ValueError("its interpolation changed within Keras 2")
    for axis, factor in enumerate(_each_axis(x, layer["size"]), 2):
        sym.require_width([x.size, factor])
        at = np.arange(x.shape[axis] * factor)
        x = sym.interpolate(x, axis, (at + 0.5) / factor - 0.5 if is_linear else at // factor)
    return x


_BY_RANK: dict[str, Step] = {
    "Conv{}D": _spatial(_conv, activates=True),
    "Conv{}DTranspose": _spatial(_conv_transpose, activates=True),
    "DepthwiseConv{}D": _spatial(
        lambda layer, x: _by_channel(layer, x, *layer.take(True, layer.get("use_bias", True))), activates=True
    ),
    "SeparableConv{}D": _spatial(_separable, activates=True),
    "MaxPooling{}D": _spatial(_pool),
    "AveragePooling{}D": _spatial(_pool),
    "GlobalMaxPooling{}D": _spatial(_global_pool),
    "GlobalAveragePooling{}D": _spatial(_global_pool),
    "ZeroPadding{}D": _spatial(lambda layer, x: _padded(x, layer["padding"])),
    "Cropping{}D": _spatial(lambda layer, x: _padded(x, -np.array(layer["cropping"]))),
    "UpSampling{}D": _spatial(_upsample),
}
SPATIAL_LAYERS = {name.format(rank): step for name, step in _BY_RANK.items() for rank in (1, 2, 3)}
