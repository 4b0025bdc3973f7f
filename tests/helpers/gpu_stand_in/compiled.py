"""The test that ends each file of tests, to see the kernels of those above it."""

import numpy as np
import pytest

import fastinv as fi

from . import host_cupy, nvrtc
from .backend import on_host_only

needs_nvrtc = pytest.mark.skipif(not nvrtc.library(), reason="pip install nvidia-cuda-nvrtc-cu12")
_checked = set()


@needs_nvrtc
@on_host_only
@pytest.mark.slow
def nvrtc_compiles_every_kernel_that_ran():
    fi.contraction_sweep(fi.Network.from_arrays([np.eye(2)]), 2, [1], device="cuda")
    assert host_cupy.state.sources
    for source in host_cupy.state.sources.keys() - _checked:
        assert "warning" not in nvrtc.compile_source(source, host_cupy.state.sources[source], "lto_75")
        _checked.add(source)
