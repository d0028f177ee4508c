from tiltyard.errors import TransientError
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.arena.sweep import Sweep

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
