"""Fills a home's records with many measured submissions and seeded battles."""

import numpy as np

from tests.support.results import measured
from tiltyard.pipeline.platform import Platform
from tiltyard.records import submissions
from tiltyard.records.tables import STYLE
from tiltyard.settings import Settings
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import now
from tiltyard.submission.status import Status


def fill(home, models, battles, fighters=None, with_style=False):
    """Only the first `fighters` have battles. Default: all."""
    database = Platform(Settings(home=home)).db
    database.migrate()
    rng, ids = np.random.default_rng(0), []
    with database.write() as db:
        for number in range(models):
            request = parse_request({"model_repo": f"org/model-{number}", "experiment": f"trial-{number % 20}"})
            record = submissions.register(db, f"filled-{number}", request, "admin")
            record = measured(record, throughput_3p7s=round(rng.uniform(0.5, 3), 2))
            record = record.replace(deployed_at=now(), model_num_parameters=7 * 10**9)
            record = submissions.move(db, record, Status.DEPLOYED, "benchmark", "admin")
            submissions.move(db, record, Status.INACTIVE, "benchmark", "admin")
            ids.append(record.submission_id)
        fighters = fighters or models
        strength = rng.normal(0, 0.3, fighters)
        left = rng.integers(fighters, size=battles)
        right = (left + rng.integers(1, fighters, size=battles)) % fighters
        left_won = rng.random(battles) < 1 / (1 + np.exp(strength[right] - strength[left]))
        rows = [
            (str(number), ids[a], ids[b], "left" if won else "right")
            for number, (a, b, won) in enumerate(zip(left, right, left_won, strict=True))
        ]
        db.exec_driver_sql("PRAGMA cache_size = -500000")
        db.exec_driver_sql(
            "INSERT INTO battles (battle_id, timestamp, left_id, right_id, kind, winner) "
            "VALUES (?, '2026-01-01 00:00:00', ?, ?, 'human', ?)",
            rows,
        )
        if with_style:
            styles = [(*own, number) for number, own in enumerate(rng.uniform(-1, 1, (battles, 4)).tolist(), 1)]
            db.exec_driver_sql(f"UPDATE battles SET {' = ?, '.join(STYLE)} = ? WHERE id = ?", styles)
    database.engine.dispose()
