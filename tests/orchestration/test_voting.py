"""The trigger in which a comparison waits for votes. It runs in a process of its own, as Airflow takes over logging."""

import os
import subprocess
import sys

import pytest

from tests.support.databases import on_sqlite
from tests.support.vote_queue import fill_queue

BEFORE_AND_AFTER_A_VOTE = """
import asyncio, json, sys
from tiltyard.orchestration.voting import QueueTrigger
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import battles, voting
from tiltyard.settings import load_settings

async def main():
    _, arguments = QueueTrigger(json.loads(sys.argv[1])).serialize()
    event = asyncio.ensure_future(anext(QueueTrigger(**arguments).run()))
    assert not (await asyncio.wait([event], timeout=1))[0]
    platform = Platform(load_settings())
    battle = voting.next_battle(platform, "ann", may_read_traffic=False).battle
    battles.cast_vote(platform, battle.battle_id, "left", "ann")
    await event

asyncio.run(main())
"""


@pytest.mark.slow
@on_sqlite
def test_the_trigger_fires_only_when_the_last_vote_is_cast(yard, tmp_path):
    command = [sys.executable, "-c", BEFORE_AND_AFTER_A_VOTE, fill_queue(yard, 1).model_dump_json()]
    homes = {"AIRFLOW_HOME": str(tmp_path / "airflow"), "TILTYARD_HOME": str(tmp_path)}
    done = subprocess.run(command, env=os.environ | homes, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
