"""The checker: holds one function on tensors against another, on inputs chosen to break it."""

from opbook.verification.api import verify
from opbook.verification.description import Input
from opbook.verification.errors import VerificationError
from opbook.verification.report import Report
from opbook.verification.reproducing import failed_pair
from opbook.verification.tensors import make_tensor

__all__ = ["Input", "Report", "VerificationError", "failed_pair", "make_tensor", "verify"]
