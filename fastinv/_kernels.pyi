from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ._activations import Activation
from ._arrays import Array, DType, Floats
from ._layers import Layer, Scaling
from ._plan import Goal

INSTRUCTION_PATH: str

def instruction_paths() -> list[str]: ...
def activation_table() -> dict[str, dict[str, float]]: ...
def activation_range(activation: Activation) -> tuple[float, float] | None: ...

class PackedNetwork:
    def __init__(
        self, layers: Sequence[Layer], input_scaling: Scaling, output_scaling: Scaling, dtype: DType, jacobians: bool
    ) -> None: ...
    def run(self, x: Array, out: Array) -> None: ...

class Answers:
    x: Array
    status: NDArray[np.uint8]
    residual: Floats | None
    layer: NDArray[np.int16]
    def __init__(self, n_rows: int, n_inputs: int, dtype: DType, checked: bool) -> None: ...

class Stage:
    @staticmethod
    def closed_form(goal: Goal, steps: Sequence[Layer]) -> Stage: ...
    def run(self, targets: Array, answers: Answers, first: int) -> None: ...
