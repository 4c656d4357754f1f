"""Times one workload. The sides take turns, so a machine's changing load falls on all alike."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from peer import SMALLEST, Peer, open_peer
from programs import Build, Failed, Workload

PLAIT = "Plait"
GEMM = "GEMM"

WARM_UP_STEPS = 2
LEAST_STEPS = 4
TURN_SECONDS = 0.25


@dataclass(frozen=True)
class Footprint:
    """Of a fresh process."""

    peak_bytes: int
    start_seconds: float


@dataclass
class Result:
    workload: Workload
    flops: float = 0
    # One figure a round: the seconds of each side's median step, and GEMM's GFLOP/s.
    rounds: dict[str, list[float]] = field(default_factory=dict)
    plait: Footprint | None = None
    pytorch: Footprint | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def median(self, name: str) -> float | None:
        return median(self.rounds[name]) if name in self.rounds else None

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except Failed as error:
            self.failures[name] = str(error)
            self.rounds.pop(name, None)
            say(f"{self.workload}: {name} failed: {error}")


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr)


def plait_footprint(build: Build, workload: Workload, steps: int, rounds: int) -> Footprint:
    # A run of one step also includes the exit, which counts against Plait.
    start_seconds = median(build.train(workload, 1).wall_seconds for _ in range(rounds))
    return Footprint(build.train(workload, steps).peak_bytes, start_seconds)


def pytorch_footprint(threads: int, workload: Workload) -> Footprint:
    with open_peer(SMALLEST, threads) as peer:
        start = time.perf_counter()
        peer.load(workload)
        start_seconds = time.perf_counter() - start
        return Footprint(peer.ask(steps=WARM_UP_STEPS)["peak_bytes"], start_seconds)


def median_step(train: Callable[[int], list[float]], steps: int) -> float:
    return median(train(steps)[WARM_UP_STEPS:])


def measure(build: Build, peers: list[Peer], workload: Workload, rounds: int) -> Result:
    result = Result(workload)
    # On a GPU, a process' resident memory and start are mostly the driver's.
    with_footprints = build.device == "cpu"

    def train_plait(steps: int) -> list[float]:
        return build.train(workload, steps).seconds

    with result.trying(PLAIT):
        result.flops = build.flops(workload.model)
        estimate = median_step(train_plait, WARM_UP_STEPS + 1)
        steps = WARM_UP_STEPS + max(LEAST_STEPS, math.ceil(TURN_SECONDS / estimate))
        if with_footprints:
            result.plait = plait_footprint(build, workload, steps, rounds)
    if result.failures:
        return result

    turns: dict[str, Callable[[], float]] = {
        GEMM: partial(build.limit, workload.precision),
        PLAIT: partial(median_step, train_plait, steps),
    }
    for peer in peers:
        say(f"{workload}: preparing PyTorch, {peer.variant}")
        turns[str(peer.variant)] = partial(median_step, peer.train, steps)
        with result.trying(str(peer.variant)):
            peer.load(workload)
    if peers and with_footprints:
        with result.trying("PyTorch in a fresh process"):
            result.pytorch = pytorch_footprint(build.threads, workload)

    say(f"{workload}: timing")
    for _ in range(rounds):
        for name, turn in turns.items():
            if name not in result.failures:
                with result.trying(name):
                    result.rounds.setdefault(name, []).append(turn())
    return result
