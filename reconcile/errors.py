"""The failures of a reconcile.

ReconcileError      carries the reason and the message that status will show
  RetryableError    may heal alone, so it is tried again with backoff
  TerminalError     stalls the Bundle until something that it reads changes

A message names the object, the cause and the remedy, and never a secret value.
"""

from api.v1alpha1.names import Reason


class ReconcileError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


class RetryableError(ReconcileError):
    pass


class TerminalError(ReconcileError):
    pass
