from ._api._ctypes_api import Answer, ControlAnswer, ControlRequest, PerRow, Plan, Request, library

__all__ = ["Answer", "ControlAnswer", "ControlRequest", "PerRow", "Plan", "Request", "library"]
