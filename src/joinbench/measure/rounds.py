"""Which pairs of workers the link test times, and when."""

from collections.abc import Mapping

MOST_ROUNDS = 15
"""Enough for every pair of 16 workers."""
MOST_OPENED = 64
"""With more workers, a run opens only the links that it times, in fewer rounds."""
FEWEST_ROUNDS = 3
Pair = tuple[str, str]


def rounds(nodes: Mapping[str, str]) -> list[list[Pair]]:
    """Rounds in which no worker is in two pairs. `nodes` gives each worker's node.

    They hold every pair once; or, with many workers, a sample that joins each node to another.
    """
    workers = sorted(nodes, key=lambda worker: (nodes[worker], worker))
    count = len(workers) - 1 + len(workers) % 2
    if count <= MOST_ROUNDS:
        return [pairs for turn in range(count) if (pairs := _round(workers, turn))]
    sampled = MOST_ROUNDS if len(workers) <= MOST_OPENED else FEWEST_ROUNDS
    chosen = [_round(workers, at * count // sampled) for at in range(sampled)]

    def joined(pairs: list[Pair]) -> set[str]:
        return {nodes[end] for a, b in pairs if nodes[a] != nodes[b] for end in (a, b)}

    apart = set(nodes.values()).difference(*map(joined, chosen))
    for turn in range(count if len(set(nodes.values())) > 1 else 0):
        if not apart:
            break
        if apart & joined(pairs := _round(workers, turn)):
            chosen.append(pairs)
            apart -= joined(pairs)
    return chosen


def _round(workers: list[str], turn: int) -> list[Pair]:
    """As in a tournament: one seat is fixed, and the others move round a circle."""
    seats: list[str | None] = [*workers, *[None] * (len(workers) % 2)]
    circle = len(seats) - 1
    places = [(turn, circle)]
    places += [
        ((turn + step) % circle, (turn - step) % circle) for step in range(1, circle // 2 + 1)
    ]
    return [(a, b) for one, other in places if (a := seats[one]) and (b := seats[other])]
