"""Measures ryarn and its peers in turn, and makes ratios of that."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Measure = Callable[[], float]

SECONDS = "s"
MIB = "MiB"
RATE = "a second"
EFFICIENCY = "MiB a CPU second"
CPU_RATE = "a CPU second"


@dataclass
class Peer:
    name: str
    measure: Measure
    goal: float | None = None


@dataclass
class Row:
    """`ratio` is how many times better ryarn did: the median of the rounds, from `low` to `high`."""

    work: str
    peer: str
    ratio: float
    goal: float | None
    met: bool | None
    low: float
    high: float
    rounds: int
    ours: float
    theirs: float
    unit: str


def race(work: str, unit: str, rounds: int, ours: Measure, peers: Sequence[Peer]) -> list[Row]:
    """Each round starts with another runner, so that none always follows the same one."""
    runners = [Peer("ryarn", ours), *peers]
    taken: dict[str, list[float]] = {it.name: [] for it in runners}
    for number in range(rounds):
        first = number % len(runners)
        for runner in runners[first:] + runners[:first]:
            value = runner.measure()
            taken[runner.name].append(value)
            print(f"{work}: {runner.name}: {value:.4g} {unit}", file=sys.stderr, flush=True)
    return [compare(work, unit, peer, taken["ryarn"], taken[peer.name]) for peer in peers]


def compare(work: str, unit: str, peer: Peer, ours: list[float], theirs: list[float]) -> Row:
    ratios = [
        a / b if unit in (RATE, EFFICIENCY, CPU_RATE) else b / a
        for a, b in zip(ours, theirs, strict=True)
    ]
    ratio = statistics.median(ratios)
    met = None if peer.goal is None else ratio >= peer.goal
    spread = min(ratios), max(ratios), len(ratios)
    medians = statistics.median(ours), statistics.median(theirs)
    return Row(work, peer.name, ratio, peer.goal, met, *spread, *medians, unit)


def typical(repeats: int, measure: Measure) -> Measure:
    """For what takes milliseconds: one round is the median of several tries."""
    return lambda: statistics.median(measure() for _ in range(repeats))
