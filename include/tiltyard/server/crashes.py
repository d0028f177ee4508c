"""Finds the variant that kills a shared server, from whose requests were running each time that it died.

A process that is killed can say nothing, so it keeps that in a file, which its successor reads.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tiltyard.whole_file import write_whole

WINDOW_SECONDS = 3600
STRIKES = 2


class CrashLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        history, running = folder / "crashes.json", folder / "running"
        self._crashes: list[tuple[float, list[str]]] = json.loads(history.read_bytes()) if history.exists() else []
        if running.exists() and (names := running.read_text().partition("\n")[0].split()):
            self._crashes.append((time.time(), names))
            write_whole(history, json.dumps(self._crashes))
        self._running = os.open(running, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def note_running(self, variants: Collection[str]) -> None:
        os.pwrite(self._running, f"{' '.join(variants)}\n".encode(), 0)

    def verdict(self) -> tuple[set[str], set[str]]:
        """The culprits, each of which was once in more deaths than any other; and those that are tied for that now."""
        culprits: set[str] = set()
        suspects: set[str] = set()
        unexplained: list[list[str]] = []
        for latest in (names for moment, names in self._crashes if moment > time.time() - WINDOW_SECONDS):
            unexplained.append(latest)
            strikes = Counter(name for names in unexplained for name in names)
            suspects = {name for name, count in strikes.items() if count >= max(STRIKES, *strikes.values())}
            if len(suspects) == 1:
                culprits.add(suspects.pop())
                unexplained = [names for names in unexplained if culprits.isdisjoint(names)]
        return culprits, suspects
