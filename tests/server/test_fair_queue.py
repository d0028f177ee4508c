import asyncio
from contextlib import ExitStack

from tiltyard.server.fair_queue import FairQueue
from tiltyard.server.roster import CrashLog


def schedule(queue, requests):
    """Whose requests were running as each one started, itself last."""
    running, seen = [], []

    async def request(variant, tokens):
        async with queue.slot(variant, tokens):
            running.append(variant)
            seen.append("".join(running))
            for _ in range(5):
                await asyncio.sleep(0)
            running.remove(variant)

    async def send():
        await asyncio.wait_for(asyncio.gather(*(request(*each) for each in requests)), 30)

    asyncio.run(send())
    return seen


def test_latecomers_go_before_the_rest_of_a_flood():
    seen = schedule(FairQueue(2, 100), [("a", 1)] * 30 + [("b", 1), ("c", 1), ("b", 1)])
    assert sorted(each[-1] for each in seen[:7]) == list("aaaabbc")
    assert seen[2] == "aab", "it need not wait for a request that fills the engine"
    assert max(map(len, seen)) == 3 and max(each.count("a") for each in seen) == 2


def test_a_large_request_takes_more_slots_and_is_not_passed_over():
    seen = schedule(FairQueue(4, 100, slot_tokens=10), [("a", 10)] * 3 + [("a", 20)] + [("a", 10)] * 3 + [("a", 999)])
    assert [len(each) for each in seen[:3]] == [1, 2, 3] and len(seen[3]) < 4 and seen[-1] == "a"


def test_a_full_server_refuses_the_flood_and_not_its_neighbour():
    queue = FairQueue(2, 4)
    with ExitStack() as present:
        taken = []
        for variant in "a" * 10 + "b" * 10:
            if queue.has_room(variant):
                present.enter_context(queue.counting(variant))
                taken.append(variant)
    assert "".join(taken) == "aaaaaabbb" and queue.has_room("a") and not queue.present


def test_a_request_that_is_cancelled_at_any_moment_gives_its_slot_back():
    async def trial(ticks):
        queue = FairQueue(1, 9)

        async def request():
            async with queue.slot("a"):
                await asyncio.sleep(0)

        tasks = [asyncio.create_task(request()) for _ in range(3)]
        for _ in range(ticks):
            await asyncio.sleep(0)
        tasks[1].cancel()
        await asyncio.wait_for(asyncio.gather(tasks[0], tasks[2], request()), 30)

    for ticks in range(6):
        asyncio.run(trial(ticks))


def test_suspects_take_turns_while_others_run_beside_them():
    queue = FairQueue(8, 100)
    queue.kept_apart = {"a", "b"}
    seen = schedule(queue, [(variant, 1) for variant in "abcabcabc"])
    assert len(seen) == 9 and not any({"a", "b"} <= set(each) for each in seen) and "ac" in seen


def test_the_culprit_is_the_one_that_was_in_the_most_deaths(tmp_path):
    def die(running):
        CrashLog(tmp_path).note_running(running)
        return CrashLog(tmp_path).verdict()

    assert die("abc") == die("") == (set(), set())
    assert die("ab") == (set(), {"a", "b"})
    assert die("ac") == ({"a"}, set())
    assert die("b") == ({"a"}, set()), "the deaths that it explains count against nobody else"
