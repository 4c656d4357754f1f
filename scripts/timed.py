"""Runs commands that must end by a deadline, with all that they started."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# How long a command that is asked to stop may take to say what it has.
GRACE_SECONDS = 3
POLL_SECONDS = 0.1

_stopping = threading.Event()


@dataclass(frozen=True)
class Deadline:
    time: float

    @staticmethod
    def after(seconds: float) -> "Deadline":
        return Deadline(time.monotonic() + seconds)

    def seconds_left(self) -> float:
        return 0 if _stopping.is_set() else max(0, self.time - time.monotonic())

    def share(self, fraction: float) -> "Deadline":
        return Deadline.after(self.seconds_left() * fraction)


@dataclass(frozen=True)
class Run:
    # None if time ran out.
    status: int | None
    output: str


def stop_all() -> None:
    """Makes every deadline pass, in all threads."""
    _stopping.set()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def run_until(
    deadline: Deadline,
    command: Sequence[str | Path],
    log: Path,
    settings: Mapping[str, str] | None = None,
) -> Run:
    """Appends the command's output to `log`. `settings` are added to its environment."""
    if not deadline.seconds_left():
        return Run(None, "")
    # Idle OpenMP threads of programs that run side by side must not spin.
    environment = {"OMP_WAIT_POLICY": "passive", **os.environ, **(settings or {})}
    with log.open("ab+") as file:
        start = file.tell()
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=environment,
            start_new_session=True,
        )
        try:
            while (status := process.poll()) is None and deadline.seconds_left():
                time.sleep(POLL_SECONDS)
        finally:
            _stop(process)
        file.seek(start)
        return Run(status, file.read().decode(errors="replace"))
