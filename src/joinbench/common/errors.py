"""Failures that joinbench can explain. Their text is written for users; none is retried."""


class JoinbenchError(Exception):
    """A run cannot go on, for a known reason."""


class BadInput(JoinbenchError, ValueError):
    """What the user asked for cannot run. Holds every fault found, one to an argument."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class WrongAnswer(JoinbenchError):
    """An engine's result differs from the known answer."""


class DeadlinePassed(JoinbenchError):
    """A stage took longer than the spec allows."""


class WorkerLost(JoinbenchError):
    """A worker left the cluster, or stayed paused, while a stage was using it."""


ODD_VALUES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What summarising a run may raise, if it was imported with values that no real run has."""
