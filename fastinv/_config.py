"""What this installation runs on."""

import platform
from importlib.util import find_spec
from pathlib import Path

import numpy as np

if find_spec("fastinv._kernels") is None:
    raise ImportError(
        "this is fastinv's source folder, with no compiled core; "
        "start Python in another folder, or build here with `pip install -e .`"
    )

from ._kernels import INSTRUCTION_PATH, instruction_paths
from ._support._threads import usable_cpus

__version__ = "0.3.0"


def show_config() -> None:
    """Prints the versions, the instruction path in use and the default number of threads.

    >>> fi.show_config()
    fastinv ...
    """
    import scipy

    print(f"fastinv {__version__} on {platform.machine()}")
    print(f"instruction path: {INSTRUCTION_PATH}")
    print(f"FASTINV_ISA can choose: {', '.join(instruction_paths())}")
    print(f"threads: {usable_cpus()}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}")


def get_include() -> str:
    """The folder that holds fastinv.h.

    >>> import os
    >>> "fastinv.h" in os.listdir(fi.get_include())
    True
    """
    return str(Path(__file__).with_name("include"))
