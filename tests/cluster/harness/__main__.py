"""Usage: python -m tests.cluster.harness [--] COMMAND...

Runs COMMAND on the network of a throwaway cluster, which the TILTYARD_TEST_* variables describe.
To use a cluster of your own, such as kind, set all of them yourself."""

import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.harness import image_store, images
from tests.cluster.harness.cluster import NODE_SELECTOR, booting_node
from tests.cluster.harness.command import run_command
from tests.cluster.harness.machine import CACHE, PATH, HarnessError, obstacle, say
from tests.cluster.harness.network import NODE_IP, private_network
from tests.support.services import postgres, seaweedfs

_VARIABLES = (
    "TILTYARD_TEST_KUBECONFIG",
    "TILTYARD_TEST_S3_ENDPOINT",
    "TILTYARD_TEST_S3_ACCESS_KEY",
    "TILTYARD_TEST_S3_SECRET_KEY",
    "TILTYARD_TEST_DATABASE_URL",
    "TILTYARD_TEST_QUANTIZER_IMAGE",
    "TILTYARD_TEST_SERVER_IMAGE",
    "TILTYARD_TEST_GATEWAY_IMAGE",
    "TILTYARD_TEST_NODE_SELECTOR",
)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(arguments):
    command = arguments[1:] if arguments[:1] == ["--"] else arguments
    if not command:
        print(__doc__, file=sys.stderr)
        return 2
    for number in _STOP_SIGNALS:
        signal.signal(number, _unwind)
    # Beside a kubeconfig in a Connection, this variable makes Airflow's pod trigger fail.
    os.environ.pop("KUBECONFIG", None)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

    if os.environ.get("TILTYARD_TEST_KUBECONFIG"):
        if missing := [name for name in _VARIABLES if not os.environ.get(name)]:
            raise HarnessError(f"with a cluster of your own, also set {', '.join(missing)}")
        return run_command(command, os.environ)
    if reason := obstacle():
        if os.environ.get("CI") == "true":
            raise HarnessError(f"this machine cannot host a cluster: {reason}")
        say(f"skipped, as this machine cannot host a cluster: {reason}")
        return 0
    with ExitStack() as running:
        try:
            return run_command(command, os.environ | _start(running))
        finally:
            _ignore_stop_signals()


def _start(running):
    """Start everything, and return the variables that describe it."""
    started = time.monotonic()
    # Beside the image store, which is cloned with hard links.
    state = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="run-", dir=CACHE)))
    image_store.provide(state / "lib/containerd")
    say(f"images ready after {time.monotonic() - started:.0f} s")

    running.enter_context(private_network(state))
    node = running.enter_context(booting_node(state))
    database = running.enter_context(postgres(state / "postgres", NODE_IP))
    s3 = running.enter_context(seaweedfs(state / "s3", NODE_IP))
    node.await_ready()
    say(f"ready after {time.monotonic() - started:.0f} s; the node's logs are in {state / 'log'} until it stops")

    # kubectl alone: the tools' folder holds programs that would hide the machine's own.
    (state / "bin").mkdir()
    (state / "bin/kubectl").symlink_to(shutil.which("kubectl", path=PATH))
    return {
        "PATH": f"{state / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "TILTYARD_TEST_KUBECONFIG": str(node.kubeconfig),
        "TILTYARD_TEST_S3_ENDPOINT": s3.endpoint,
        "TILTYARD_TEST_S3_ACCESS_KEY": s3.access_key,
        "TILTYARD_TEST_S3_SECRET_KEY": s3.secret_key,
        "TILTYARD_TEST_DATABASE_URL": database.url,
        "TILTYARD_TEST_QUANTIZER_IMAGE": images.QUANTIZER,
        "TILTYARD_TEST_SERVER_IMAGE": images.SERVER,
        "TILTYARD_TEST_GATEWAY_IMAGE": images.GATEWAY,
        "TILTYARD_TEST_NODE_SELECTOR": NODE_SELECTOR,
    }


def _unwind(number, _frame):
    _ignore_stop_signals()
    sys.exit(128 + number)


def _ignore_stop_signals():
    """So that nothing interrupts the teardown."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except HarnessError as error:
        say(str(error))
        sys.exit(1)
