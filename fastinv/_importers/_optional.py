"""Libraries that only some files need."""

import importlib
from typing import Any


def needed(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"reading this file needs {package}: pip install {package}", name=error.name
        ) from None
