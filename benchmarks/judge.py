"""`tiltyard judge` on a seeded sample of each labelled file. Run: python -m benchmarks.judge FILE..."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROWS = 300


def main(*files):
    for path in map(Path, files):
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as sample:
            Path(sample.name).write_bytes(b"\n".join(random.Random(0).sample(path.read_bytes().splitlines(), ROWS)))
            command = [Path(sys.executable).with_name("tiltyard"), "judge", sample.name, "--json"]
            report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        del report["items"]
        print(path.name, report, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
