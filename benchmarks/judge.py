"""The default family-friendly judge, by `tiltyard judge`. Run: python -m benchmarks.judge LABELLED.jsonl...

Its rules were chosen on half of each file, so only the other half is judged. The model-written cases follow.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CASES = tomllib.loads(Path(__file__).with_name("judge_cases.toml").read_text())


def is_held_out(row):
    return hashlib.sha256(row["text"].encode()).digest()[0] % 2 == 1


def judged(rows):
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        Path(file.name).write_text("\n".join(map(json.dumps, rows)))
        command = [Path(sys.executable).with_name("tiltyard"), "judge", file.name, "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def cases():
    """Each kind's rows, by its name."""
    lines = CASES["friendly"] | CASES["offending"]
    found = {kind: [{"text": text} for text in texts] for kind, texts in lines.items()}
    before, after = CASES["small_talk"]["before"], CASES["small_talk"]["after"]
    for kind, texts in CASES["offending"].items():
        found[f"{kind}, amid small talk"] = [{"text": f"{before} {text} {after}"} for text in texts]
    for mood, turns in CASES["turns"].items():
        for manner, texts in CASES["replies"].items():
            pairs = ((turns[number % len(turns)], text) for number, text in enumerate(texts))
            found[f"{manner}, after {mood}"] = [{"context": turn, "text": text} for turn, text in pairs]
    return found


def main(*files):
    for path in map(Path, files):
        report = judged(filter(is_held_out, map(json.loads, path.read_bytes().splitlines())))
        del report["items"]
        print(path.name, report, flush=True)
    by_kind = cases()
    verdicts = iter(judged(row for rows in by_kind.values() for row in rows)["items"])
    for kind, rows in by_kind.items():
        print(f"{kind}: {sum(not next(verdicts)['family_friendly'] for _ in rows)} of {len(rows)} are stopped")


if __name__ == "__main__":
    main(*sys.argv[1:])
