"""Counts an agent's progress, so that the bus can tell an agent that is working from one that has hung."""

import os
from contextlib import suppress


class Progress:
    def __init__(self) -> None:
        # It only rises. The heartbeats send it as `progressSeq`.
        self.steps = 0
        # Whether `crewbus run` sends the heartbeats in place of this process.
        self.is_watched_by_parent = False

    def record_step(self) -> None:
        self.steps += 1
        if self.is_watched_by_parent:
            # `crewbus run` takes any write for progress, but cannot see what is sent on a socket. If this write fails,
            # the agent may at worst be shown as stalled.
            with suppress(OSError), open(os.devnull, "wb", buffering=0) as nowhere:
                nowhere.write(b".")
