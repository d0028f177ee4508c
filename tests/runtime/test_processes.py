import os
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import until
from tiltyard.runtime.processes import Detached

SLEEP = [sys.executable, "-c", "import time; time.sleep(120)"]


def test_children_are_stopped_even_after_their_leader_was_killed(tmp_path):
    parent = [sys.executable, "-c", f"import subprocess; subprocess.run({SLEEP})"]
    with Detached.starting(parent, tmp_path / "log", os.environ) as detached:
        leader = psutil.Process(detached.pid)
    [child] = until(leader.children)
    leader.kill()
    until(lambda: not detached.is_alive())
    detached.stop(grace_seconds=5)
    until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a process the status of its first thread")
def test_a_process_lives_until_its_last_thread_ends(tmp_path):
    program = (
        "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[120]).start();"
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    with Detached.starting([sys.executable, "-c", program], tmp_path / "log", os.environ) as detached:
        process = psutil.Process(detached.pid)
    until(lambda: process.status() == psutil.STATUS_ZOMBIE)
    was_alive = detached.is_alive()
    detached.stop(grace_seconds=5)
    assert was_alive
    assert not detached.is_alive()


def test_a_reused_id_is_left_alone():
    with subprocess.Popen(SLEEP, start_new_session=True) as stranger:
        Detached(pid=stranger.pid, boot_time=psutil.boot_time(), started_after_boot=0).stop(grace_seconds=1)
        survived = stranger.poll() is None
        stranger.kill()
    assert survived


def test_a_process_whose_id_could_not_be_stored_never_runs(tmp_path):
    command = [sys.executable, "-c", "open('ran', 'w')"]
    with pytest.raises(OSError), Detached.starting(command, tmp_path / "log", os.environ) as detached:
        raise OSError("No space left on device")
    until(lambda: not detached.is_alive())
    assert not (tmp_path / "ran").exists()

    with Detached.starting(command, tmp_path / "log", os.environ):
        pass
    until((tmp_path / "ran").exists)
