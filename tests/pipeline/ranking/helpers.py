import json

from tiltyard.errors import TransientError
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.ranking import compare
from tiltyard.pipeline.ranking.sweep import Sweep

CLEAR_ORDER = ("best,middle,left\n" * 9 + "best,middle,right\n" + "worst,middle,right\n" * 9 + "worst,best,tie\n") * 20


def sweep(yard, **conf):
    return Sweep.of(yard.platform, yard.run("nightly_sweep", conf, "system"))


def actions(made):
    return {decision.submission_id: decision.action for decision in made}


class OrderedJudge:
    """Prefers the earlier submission, until it is made to fail."""

    name = "ordered"

    def __init__(self, verdicts):
        self.verdicts = verdicts

    def prefer(self, conversation, left, right):
        self.verdicts -= 1
        if self.verdicts < 0:
            raise TransientError("the judge is down")
        return "left" if left < right else "right"


def start_test(yard, members, user="owner", **end):
    first, *rivals = (job.submission_id for job in members)
    conf = {"submission_id": first, "action": "protect", "test": "warmer", "rivals": rivals} | end
    run = yard.run("lifecycle", conf, user)
    for _ in range(2):
        lifecycle.act(yard.platform, run)


def compared(yard, new, old, user="owner", **conf):
    if compare.needs_judge(yard.platform, run := yard.run("compare", {"new": new, "old": old} | conf, user)):
        compare.fight(yard.platform, run)
    return compare.report(yard.platform, run)


def use_conversations(yard, count, first=0):
    """Each is one message, which is its number."""
    path = yard.platform.settings.home / f"conversations-{first}-{count}.jsonl"
    rows = ({"messages": [{"role": "user", "content": str(number)}]} for number in range(first, first + count))
    path.write_text("\n".join(map(json.dumps, rows)))
    yard.configure(conversations_file=path)


def number_of(conversation):
    """None for any conversation but those of `use_conversations`."""
    return int(text) if (text := conversation.messages[0].text).isdecimal() else None
