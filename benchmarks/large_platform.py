"""A local platform with 30,000 measured records, and then with 50 runs that wait for room.

Run: python -m benchmarks.large_platform [HOME]. A HOME that is given is filled once and kept. Linux only.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.large_arena import fill
from tests.support import tiny_models
from tests.support.installation import Installation
from tests.support.waiting import until
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.rating import refresh
from tiltyard.settings import Settings

RECORDS, RATED, BATTLES, WAITING, SAMPLE_SECONDS = 30_000, 1_000, 100_000, 50, 60


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes if process.is_running())


@contextmanager
def measuring(name, find_processes):
    """Prints the processor time of them all, and the most resident memory that any one had."""
    peak, done = [0], threading.Event()

    def sample():
        while not done.wait(0.2):
            with suppress(psutil.Error):
                peak.append(max(process.memory_info().rss for process in find_processes()))

    threading.Thread(target=sample, daemon=True).start()
    before = cpu_seconds(find_processes())
    yield
    done.set()
    print(f"{name:24}{cpu_seconds(find_processes()) - before:6.1f} s of CPU{max(peak) / 1e6:6.0f} MB", flush=True)


def commands(tiltyard):
    for arguments in (["list", "--json"], ["list"]):
        command = [Path(sys.executable).with_name("tiltyard"), *arguments]
        child = subprocess.Popen(command, env=tiltyard.environment, stdout=subprocess.DEVNULL)
        # Its own high-water mark. The rusage of a child also counts the memory of the parent that forked it.
        peak = 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) * 1024 if status else peak
            time.sleep(0.05)
        assert ended[1] == 0
        print(f"{' '.join(arguments):24}{ended[2].ru_utime + ended[2].ru_stime:6.1f} s of CPU{peak / 1e6:6.0f} MB")


def named(tiltyard, words):
    found = []
    for process in tiltyard.processes():
        with suppress(psutil.Error):
            found += [process] * (words in " ".join(process.cmdline()))
    return found


def lists(tiltyard):
    tiltyard.api.get("/tiltyard/api/me").raise_for_status()
    for encoding in ("identity", "gzip"):
        with measuring(f"GET leaderboard, {encoding}", partial(named, tiltyard, "api_server")):
            answer = tiltyard.api.get("/tiltyard/api/leaderboard", headers={"Accept-Encoding": encoding})
        assert answer.content.count(b'"submission_id"') == RECORDS
    with measuring("sweep", partial(named, tiltyard, "airflow worker")):
        tiltyard("sweep")


def cores_used(tiltyard):
    before = cpu_seconds(tiltyard.processes())
    time.sleep(SAMPLE_SECONDS)
    return (cpu_seconds(tiltyard.processes()) - before) / SAMPLE_SECONDS


def line(tiltyard, model):
    tiltyard.pause_scores()
    tiltyard("submit", model, "--set", "max_output_tokens=4", "--wait", "deployed")  # fills the pool
    idle = cores_used(tiltyard)
    for _ in range(WAITING):
        tiltyard.trigger("submission", {"model_repo": str(model), "dedicated": True})  # or it would share
    deferred = "/api/v2/dags/tiltyard_submission/dagRuns/~/taskInstances?state=deferred&limit=1"
    until(lambda: tiltyard.api.get(deferred).json()["total_entries"] == WAITING, 1200, pause=5)
    time.sleep(10)
    print(f"the whole platform: {idle:.2f} cores idle, {cores_used(tiltyard):.2f} with {WAITING} runs waiting")


def main(scratch):
    home = Path(sys.argv[1]) if sys.argv[1:] else scratch / "filled"
    if not any(home.glob("*")):
        fill(home, RECORDS, BATTLES, fighters=RATED)
        refresh(Platform(Settings(home=home)))
    tiltyard = Installation(scratch / "home", reconcile_minutes=0, sweep_schedule="", memory_gb=1.5)
    shutil.copytree(home, tiltyard.home)
    commands(tiltyard)
    try:
        tiltyard("up")
        lists(tiltyard)
        line(tiltyard, tiny_models.causal(scratch / "tiny"))
    finally:
        tiltyard("down")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
