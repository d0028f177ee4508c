"""The scaling rule over a simulated week, beside other ways to size a fleet: `python -m benchmarks.autoscaling [SEED]`.

The profile's target is a mean latency. So a chat is within the target if it was answered, and the mean latency of the
chats of its minute was at most 3.7 s. The share of chats that themselves took at most 3.7 s is printed too.

Perfect foresight knows the true rate. It has the fewest replicas whose expected mean latency meets the target, and
starts each five minutes before it is needed. It keeps no margin for chance, so it is a floor for the cost.

The replicas follow Chaiverse's published curve for an A100. The load has 5% noise, and two bursts of 1.5 times a day.
The rule was tuned on other seeds than the default one.
"""

import json
import math
import sys
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.optimize import brentq
from scipy.signal import lfilter

from benchmarks.profile_search import PUBLISHED, published_curves
from tests.measurement.simulation import shaped_like
from tests.runtime.fleet_simulation import ROOM, START_SECONDS, simulate
from tiltyard.measurement.throughput import TARGET_SECONDS
from tiltyard.runtime.autoscaling import Autoscaler

SEED = 100  # the rule was tuned on seeds below 10
DAY = 86_400
SWING = 10
NOISE, NOISE_SECONDS = 0.05, 600  # the rate wanders by this share, on top of the chance in single arrivals
BURSTS_A_DAY, BURST_SECONDS = 2, 1200


@dataclass(frozen=True)
class Scenario:
    peak: float = 10  # chats a second at the top of the day
    burst: float = 1.5
    burst_rise_seconds: int = 120
    curve: int = 0
    days: int = 7

    def rates(self, seed):
        random, seconds = np.random.default_rng(seed), np.arange(self.days * DAY)
        daily = self.peak * (1 + (SWING - 1) * (1 - np.cos(2 * np.pi * seconds / DAY)) / 2) / SWING
        kept = math.exp(-60 / NOISE_SECONDS)
        wander = lfilter([NOISE * math.sqrt(1 - kept**2)], [1, -kept], random.normal(size=len(seconds) // 60))
        bursts = np.ones(len(seconds))
        for start in random.uniform(0, len(seconds), BURSTS_A_DAY * self.days):
            corners = start + np.cumsum([0, self.burst_rise_seconds, BURST_SECONDS, self.burst_rise_seconds])
            bursts = np.maximum(bursts, np.interp(seconds, corners, [1, self.burst, self.burst, 1]))
        return daily * np.exp(np.interp(seconds, seconds[::60], wander)) * bursts


class Planned:
    """Follows a count for each second."""

    def __init__(self, counts):
        self.counts = counts.tolist()

    def wanted(self, moment, load, target, replicas, ready):
        return self.counts[moment - 1]


class Hpa:
    """Kubernetes' rule with its defaults, on the mean of the requests in flight since it last looked."""

    PERIOD, TOLERANCE, WINDOW = 15, 0.1, 300

    def __init__(self, share):
        self.share, self.total, self.advice = share, 0, deque(maxlen=self.WINDOW // self.PERIOD)

    def wanted(self, moment, load, target, replicas, ready):
        self.total += load.in_flight
        if moment % self.PERIOD:
            return replicas
        needed, self.total = self.total / self.PERIOD / (self.share * target), 0
        self.advice.append(replicas if abs(needed / replicas - 1) <= self.TOLERANCE else max(1, math.ceil(needed)))
        if self.advice[-1] > replicas:
            return min(self.advice[-1], max(2 * replicas, replicas + 4))
        return min(replicas, max(self.advice))


RULES = {
    "Tiltyard": lambda foresight: Autoscaler(),
    "HPA at the profile's concurrency": lambda foresight: Hpa(1),
    "HPA at half of it": lambda foresight: Hpa(0.5),
    "fixed for the peak": lambda foresight: Planned(np.full_like(foresight, foresight.max())),
    "perfect foresight": Planned,
}
CASES = {
    "The week": (Scenario(), list(RULES)),
    "A small fleet": (Scenario(peak=2), ["Tiltyard", "HPA at half of it"]),
    "A large fleet, for two days": (Scenario(peak=60, days=2), ["Tiltyard", "HPA at half of it"]),
    "Bursts that triple the load at once": (Scenario(burst=3, burst_rise_seconds=1), ["Tiltyard", "HPA at half of it"]),
    "The second published curve": (Scenario(curve=1), ["Tiltyard"]),
    "The third published curve": (Scenario(curve=2), ["Tiltyard"]),
}


def capacity(mean_at):
    """The rate of random arrivals at which one replica's mean latency reaches the target."""
    sizes = np.arange(1, ROOM + 1)
    means = np.array([mean_at(size) for size in sizes])

    def mean_latency(rate):
        chances = np.cumprod(rate * means / sizes)  # of each size, against that of an empty replica
        return chances @ sizes / (1 + chances.sum()) / rate

    return brentq(lambda rate: mean_latency(rate) - TARGET_SECONDS, 1e-3, ROOM / means[-1])


def run(scenario, rule, seed):
    """The outcome, and the replicas of perfect foresight at each second."""
    mean_at = shaped_like(published_curves(json.loads(PUBLISHED.read_text()))[scenario.curve])
    target = brentq(lambda size: mean_at(size) - TARGET_SECONDS, 1, ROOM)
    rates = scenario.rates(seed)
    needed = np.ceil(rates / capacity(mean_at)).astype(int)
    foresight = maximum_filter1d(needed, START_SECONDS + 1, origin=-START_SECONDS // 2, mode="nearest")
    chosen = RULES[rule](foresight)
    first = chosen.counts[0] if isinstance(chosen, Planned) else foresight[0]
    return simulate(chosen, rates, mean_at, target, first, seed), foresight


def row(scenario, rule, seed):
    outcome, foresight = run(scenario, rule, seed)
    return (
        f"  {rule:33}{outcome.gpu_hours:10,.0f}{outcome.gpu_hours / (foresight.sum() / 3600):13.2f}"
        f"{outcome.within_target:15.2%}{outcome.each_within:14.1%}{outcome.refused:9.2%}"
        f"{min(outcome.replicas):6} to {max(outcome.replicas)}"
    )


if __name__ == "__main__":
    if not PUBLISHED.exists():
        raise SystemExit(f"the published curves are not at {PUBLISHED}")
    seed = int(sys.argv[1]) if sys.argv[1:] else SEED
    print(f"{f'Seed {seed}':35} GPU-hours  x foresight  within target  each in time  refused  replicas")
    with ProcessPoolExecutor() as pool:
        rows = {name: [pool.submit(row, case, rule, seed) for rule in rules] for name, (case, rules) in CASES.items()}
        for name, results in rows.items():
            print(name, *(each.result() for each in results), sep="\n", flush=True)
