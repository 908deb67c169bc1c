"""Failures that joinbench can explain. Their text is written for users; none is retried."""

from joinbench_accelerator import BadInput, JoinbenchError

__all__ = [
    "ODD_VALUES",
    "BadInput",
    "DeadlinePassed",
    "JoinbenchError",
    "WorkerLost",
    "WrongAnswer",
]


class WrongAnswer(JoinbenchError):
    """An engine's result differs from the known answer."""


class DeadlinePassed(JoinbenchError):
    """A stage took longer than the spec allows."""


class WorkerLost(JoinbenchError):
    """A worker left the cluster, or stayed paused, while a stage was using it."""


ODD_VALUES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What summarising a run may raise, if it was imported with values that no real run has."""
