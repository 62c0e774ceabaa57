"""The checker: holds one function on tensors against another, on inputs chosen to break it."""

from opbook.verification.description import Input
from opbook.verification.report import Report, VerificationError
from opbook.verification.search import verify
from opbook.verification.tensors import make_tensor

__all__ = ["Input", "Report", "VerificationError", "make_tensor", "verify"]
