"""Failures that can be explained. Their text is written for users."""


class JoinbenchError(Exception):
    """A run cannot go on, for a known reason."""


class BadInput(JoinbenchError, ValueError):
    """What the user asked for cannot run. Holds every fault found, one to an argument."""

    def __str__(self) -> str:
        return "\n".join(self.args)
