"""Simulated users of an alias with a canary, on whom the gateway's own rule is asked again and again."""

import random
from collections import deque
from itertools import count, islice

from tiltyard.gateway.canary import LATEST_MEASURED, Tally

ONLINE, MEAN_CHATS = 50, 20
CHATS_A_LOOK = 3  # one chat a second


class Side:
    """The tally of its latest replies, as the gateway's query gives it."""

    def __init__(self):
        self.replies, self._users, self.tally = deque(), {}, Tally(0, 0, 0, 0, 0, 0)

    def add(self, moment, user, is_bad):
        self.replies.append((moment, user, is_bad))
        self._count(user, is_bad, 1)

    def keep_since(self, moment):
        while self.replies and self.replies[0][0] < moment:
            self._count(*self.replies.popleft()[1:], -1)

    def _count(self, user, is_bad, sign):
        old = self._users.get(user, (0, 0))
        self._users[user] = new = old[0] + sign * is_bad, old[1] + sign
        self.tally = Tally._make(map(lambda total, a, b: total - a + b, self.tally, _own(*old), _own(*new)))


def _own(bad, replies):
    share = bad / replies if replies else 0
    return replies > 0, bad > 0, bad, replies, share, share * share


def chats(rng, main, canary, share):
    """Each as its user, whether they have the canary, and whether the reply is bad.

    A few users chat far more than the rest. A few get most of the bad replies: the chances follow a beta distribution
    in which two replies of one user correlate by 0.25.
    """
    names = count()

    def new_user():
        is_canary = rng.random() < share
        mean = canary if is_canary else main
        length = max(1, round(MEAN_CHATS * rng.lognormvariate(-1.125, 1.5)))
        return [length, next(names), is_canary, rng.betavariate(3 * mean, 3 * (1 - mean))]

    online = [new_user() for _ in range(ONLINE)]
    while True:
        user = online[place := rng.randrange(ONLINE)]
        yield user[1], user[2], rng.random() < user[3]
        user[0] -= 1
        if not user[0]:
            online[place] = new_user()


def chats_until_rollback(rule, seed, main, canary, most, share=0.1, measured=1.0, troll=0.0):
    """None if it outlasts `most` chats, of which the share `measured` is checked or rated.

    With `troll`, one more user of the canary adds that many bad replies for each chat.
    """
    rng, sides = random.Random(seed), (Side(), Side())
    is_changed = False
    for moment, (user, is_canary, is_bad) in enumerate(islice(chats(rng, main, canary, share), most), 1):
        if rng.random() < measured:
            sides[is_canary].add(moment, user, is_bad)
            is_changed = True
        if troll and rng.random() < troll:
            sides[True].add(moment, "troll", True)
            is_changed = True
        if is_changed and moment % CHATS_A_LOOK == 0:
            is_changed = False
            if full := [side.replies[-LATEST_MEASURED][0] for side in sides if len(side.replies) > LATEST_MEASURED]:
                for side in sides:
                    side.keep_since(max(full))
            if rule.fault(sides[True].tally, sides[False].tally):
                return moment
    return None
