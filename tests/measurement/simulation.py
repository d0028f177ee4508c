"""A model server in virtual time."""

import heapq
import random

import numpy as np

from tiltyard.errors import Overloaded
from tiltyard.measurement.curve import measure_curve
from tiltyard.measurement.level import RequestOutcome
from tiltyard.submission.scores.measurements import Workload

WORKLOAD = Workload(input_tokens=32, output_tokens=4, best_of=2)


class VirtualServer:
    """Latencies are independent and normal, about `mean_at(requests in the server when one arrives)`."""

    def __init__(self, mean_at, seed=0, spread=0.09, room=float("inf")):
        self.mean_at, self.spread, self.room = mean_at, spread, room
        self.random = random.Random(seed)
        self.now, self.running, self.refusals = 0.0, [], []
        self.requests = self.most_at_once = 0

    def send(self, number):
        self.requests += 1
        self.most_at_once = max(self.most_at_once, len(self.running) + len(self.refusals) + 1)
        if len(self.running) >= self.room:
            self.refusals.append(RequestOutcome(number, 0, Overloaded("the server answered 429")))
            return
        seconds = self.latency()
        heapq.heappush(self.running, (self.now + seconds, number, seconds))

    def latency(self):
        return self.mean_at(len(self.running) + 1) * self.random.gauss(1, self.spread)

    def wait(self):
        if self.refusals:
            return self.refusals.pop()
        self.now, number, seconds = heapq.heappop(self.running)
        return RequestOutcome(number, seconds)


class QueueingServer(VirtualServer):
    """Serves one request at a time, each in about `mean_at(1)`, so that neighbours' latencies are correlated."""

    def latency(self):
        free_at = max((end for end, _, _ in self.running), default=self.now)
        return free_at - self.now + self.mean_at(1) * self.random.gauss(1, self.spread)


def shaped_like(latencies):
    """Straight between a published curve's levels, and on along its last stretch."""
    sizes, means = ([level[key] for level in latencies] for key in ("batch_size", "latency_mean"))
    slope = (means[-1] - means[-2]) / (sizes[-1] - sizes[-2])
    return lambda size: float(np.interp(size, sizes, means)) + slope * max(0, size - sizes[-1])


def profile(server, **options):
    """A curve with the cluster preset's settings."""
    return measure_curve(server, WORKLOAD, **{"batches": None, "samples": 200, "precision": 0.01} | options)
