"""The stand-in keeps modules apart, as a GPU does."""

import numpy as np
from gpu_stand_in import host_cupy

COUNTS_LAUNCHES = """
namespace fastinv::cuda {
struct Job { int *count; };
inline int &launches() { __shared__ int count; return count; }
__global__ void count(const Job job) { if (threadIdx.x == 0) *job.count = ++launches(); }
}
"""


def test_each_module_has_its_own_shared_memory(monkeypatch):
    monkeypatch.setattr(host_cupy.state, "sources", {})
    for _ in range(2):
        module, count = host_cupy.RawModule(COUNTS_LAUNCHES, ()), np.zeros(1, np.int32)
        module.compile()
        module.get_function("count")((1,), (1,), (np.array([count.ctypes.data], np.uintp),), 0)
        assert count[0] == 1
