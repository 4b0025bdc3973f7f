"""The C interface inside a Python process: by `cimport`, or as ctypes functions, which Numba can call too."""

import ctypes as _ctypes

from fastinv._api._ctypes_api import Answer, ControlAnswer, ControlRequest, PerRow, Plan, Request, library

__all__ = ["Answer", "ControlAnswer", "ControlRequest", "PerRow", "Plan", "Request", "library"]


cdef int fill(void *pointer, str name) except -1:
    (<size_t *>pointer)[0] = _ctypes.cast(getattr(library, "fastinv_" + name), _ctypes.c_void_p).value
    return 0


fill(&api_version, "api_version")
fill(&error_text, "error_text")
fill(&plan_open, "plan_open")
fill(&plan_read, "plan_read")
fill(&plan_free, "plan_free")
fill(&plan_inputs, "plan_inputs")
fill(&plan_outputs, "plan_outputs")
fill(&plan_dtype, "plan_dtype")
fill(&plan_tol, "plan_tol")
fill(&plan_workspace_size, "plan_workspace_size")
fill(&forward, "forward")
fill(&closed_form, "closed_form")
fill(&invert, "invert")
fill(&run_workspace_size, "run_workspace_size")
fill(&run, "run")
fill(&control_workspace_size, "control_workspace_size")
fill(&control, "control")
