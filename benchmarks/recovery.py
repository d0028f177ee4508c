"""How soon a killed, a stopped and an idle SmolLM2 answer again. Run: python -m benchmarks.recovery

The settings are the defaults. Meanwhile two clients chat through an alias that has a fallback.
"""

import json
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.adapters import SMOLLM2
from tests.support.installation import Installation
from tests.support.traffic import chat, traffic
from tests.support.waiting import until

SHORT = {"max_tokens": 4}


class Trial:
    def __init__(self, tiltyard):
        self.tiltyard, self.url = tiltyard, tiltyard("up")["gateway_url"]
        self.key = tiltyard("keys", "create", "app")["key"]
        tiltyard.pause_scores()
        submit = ("submit", SMOLLM2, "--set", "dedicated=true", "--wait", "deployed")
        self.fallback, self.model = (tiltyard(*submit)["submission_id"] for _ in range(2))
        for name in (self.fallback, self.model):
            tiltyard("promote", name)
        self.folder = tiltyard.home / "servers" / tiltyard.record(self.model)["deployment_id"]

    def serving(self):
        return self.tiltyard.record(self.model)["serving"]

    def load_seconds(self):
        """From the start of the server's process to its first heartbeat, by the launch file and the log."""
        ready = next(
            line for line in reversed((self.folder / "server.log").read_text().splitlines()) if "ready" in line
        )
        moment = time.mktime(time.strptime(ready[:19], "%Y-%m-%d %H:%M:%S")) + int(ready[20:23]) / 1000
        return moment - (self.folder / "launch.json").stat().st_mtime

    def report(self, what, seconds, more=""):
        load = self.load_seconds()
        print(f"{what}: answers after {seconds:.1f} s = {seconds - load:.1f} s + a load of {load:.1f} s{more}")

    def strike(self, stop_signal):
        server = psutil.Process(json.loads((self.folder / "launch.json").read_text())["process"]["pid"])
        with traffic(self.url, self.key, "production", clients=2, pause=0.5, **SHORT) as chats:
            until(lambda: len(chats) > 4)
            server.send_signal(stop_signal)
            struck = time.monotonic()
            until(lambda: self.serving() != "running", pause=0.5)
            shown = time.monotonic() - struck
            back = until(lambda: [c for c in chats if c.began > struck and c.answerer == self.model], 300)[0]
        statuses, slowest = dict(Counter(c.status for c in chats)), max(c.ended - c.began for c in chats)
        more = f"; shown after {shown:.1f} s; the alias's chats: {statuses}, the slowest {slowest:.1f} s"
        self.report(stop_signal.name, back.ended - struck, more)

    def wake(self):
        until(lambda: self.tiltyard.record(self.model)["replicas"] == 0, 120, pause=2)
        first = chat(self.url, self.key, self.model, **SHORT)
        self.report(f"idle (status {first.status})", first.ended - first.began)


def main():
    with tempfile.TemporaryDirectory() as folder:
        tiltyard = Installation(Path(folder, "home"))
        try:
            trial = Trial(tiltyard)
            for stop_signal in (signal.SIGKILL, signal.SIGSTOP, signal.SIGKILL, signal.SIGSTOP):
                trial.strike(stop_signal)
            tiltyard("scale", trial.model, "--min", 0, "--idle-minutes", 0.1)
            for _ in range(3):
                trial.wake()
        finally:
            tiltyard("down")


if __name__ == "__main__":
    main()
