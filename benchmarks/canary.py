"""How often simulated users roll back an equal canary, how soon a worse one, and what the check costs.

Run: python -m benchmarks.canary [--cost]. With the flag, it times the queries on 1,000,000 completions instead.
"""

import random
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median

from tests.gateway.canary_simulation import chats_until_rollback
from tests.support.labels import People
from tiltyard.gateway.canary import RULES, roll_back_bad_canaries
from tiltyard.gateway.engagement import stopped_replies
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases, tables
from tiltyard.records.gateway import completions
from tiltyard.settings import Settings
from tiltyard.submission.aliases import Alias, Canary, Move
from tiltyard.submission.runs import now

RUNS, CHATS, STORED = 100, 100_000, 1_000_000
# The share of replies that are measured, the usual share of bad ones, and worse ones.
CASES = {"stopped": (1, 0.02, (0.1, 0.3)), "appropriate": (0.05, 0.02, (0.1, 0.3)), "thumbs": (0.05, 0.3, (0.5, 0.7))}


def simulate():
    for name, (measured, usual, worse) in CASES.items():
        for canary, troll in [(usual, 0), (usual, 0.1), *((each, 0) for each in worse)]:
            ends = [
                chats_until_rollback(RULES[name], seed, usual, canary, CHATS, measured=measured, troll=troll)
                for seed in range(RUNS)
            ]
            caught = sorted(each for each in ends if each)
            when = f", half of all within {caught[RUNS // 2 - 1]:,} chats" if len(caught) >= RUNS // 2 else ""
            case = f"{name}, {canary:.0%} against {usual:.0%}{', with a troll' if troll else ''}"
            print(f"{case}: {len(caught)} of {RUNS} rolled back{when}", flush=True)


def fill(platform, start):
    """All are checked, 2% are stopped and 5% have both ratings. They have no texts."""
    rng, (main, canary) = random.Random(0), People(platform).models[:2]
    alias = Alias(alias="production", submission_id=main, canary=Canary(submission_id=canary, share=0.1, since=start))
    with platform.db.write() as db:
        aliases.save(db, alias.alias, alias, Move(actor="admin", action="promote", submission_id=canary))
        for first in range(0, STORED, 10_000):
            chats, rows = [], []
            for number in range(first, first + 10_000):
                user, moment = number // 20, start + timedelta(seconds=number)
                shared = {"completion_id": f"chatcmpl-{number:08x}{rng.getrandbits(112):028x}", "timestamp": moment}
                shared |= {"submission_id": main if user % 10 else canary, "alias": alias.alias}
                chats.append(shared | {"seconds": 1, "guard": "replaced" if rng.random() < 0.02 else "passed"})
                ratings = dict.fromkeys(("thumbs_up", "appropriate"), rng.random() < 0.7 if number % 20 == 0 else None)
                own = {"key_name": "app", "voter": f"app/{user:020}", "outcome": "answered"}
                rows.append(shared | own | ratings | {"prompt_tokens": 0, "completion_tokens": 0})
            db.execute(tables.chats.insert(), chats)
            db.execute(tables.completions.insert(), rows)
    return main


def time_queries():
    with tempfile.TemporaryDirectory() as home:
        platform, start = Platform(Settings(home=Path(home))), now() - timedelta(seconds=STORED)
        platform.db.migrate()
        main = fill(platform, start)
        with platform.db.read() as db:
            for name, work in {
                "the check of a canary": lambda: roll_back_bad_canaries(platform.db),
                "a model's share of stopped replies": lambda: stopped_replies(db, main, start),
                "its latest 50": lambda: list(completions.latest_stopped(db, main, "production", 50)),
                "the export of all": lambda: list(completions.export(db, only_stopped=True)),
            }.items():
                times = []
                for _ in range(9):
                    started = time.process_time()
                    work()
                    times.append(1000 * (time.process_time() - started))
                print(f"{name}: {median(times):.0f} ms of CPU", flush=True)
            assert aliases.find(db)["production"].canary


if __name__ == "__main__":
    time_queries() if "--cost" in sys.argv else simulate()
