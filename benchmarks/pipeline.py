"""From trigger to `deployed` on a warm platform. Run: python -m benchmarks.pipeline"""

import tempfile
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from tests.support.adapters import SMOLLM2, random_adapter
from tests.support.installation import Installation
from tests.support.waiting import until

REQUEST = {"model_repo": SMOLLM2, "formatter": "chatml"}


def report(tiltyard, name, request):
    run = tiltyard.trigger("submission", request)
    # Seldom, as each question takes the API server's share of two cores.
    assert until(lambda: {"success", "failed"} & {tiltyard.api.get(run).json()["state"]}, 600, pause=10) == {"success"}
    record = tiltyard("show", tiltyard.xcom(run, "admit"))
    moment = datetime.fromisoformat
    triggered, deployed = moment(tiltyard.api.get(run).json()["queued_at"]), moment(record["deployed_at"])
    tasks = tiltyard.api.get(f"{run}/taskInstances").json()["task_instances"]
    spans = sorted((moment(t["start_date"]), moment(t["end_date"]), t["task_id"]) for t in tasks if t["start_date"])
    spans = [span for span in spans if span[0] < deployed]
    between = sum((after[0] - before[1]).total_seconds() for before, after in pairwise([(0, triggered), *spans]))
    stress = sum(sum(each["seconds"]) for each in record["stress_rounds"])
    total = (deployed - triggered).total_seconds() - stress
    print(f"{name}: {total:.1f} s without the stress check's {stress:.1f} s of requests; {between:.1f} s between tasks")
    print("  " + ", ".join(f"{task} {(end - start).total_seconds():.1f}" for start, end, task in spans), flush=True)


def main():
    with tempfile.TemporaryDirectory() as home:
        adapters = [random_adapter(Path(home, f"adapter-{seed}"), seed) for seed in range(3)]
        tiltyard = Installation(Path(home, "home"), reconcile_minutes=0, sweep_schedule="")
        try:
            tiltyard("up")
            with tiltyard.scores_paused():
                tiltyard.outcome(tiltyard.trigger("reconcile", {}))  # a platform's first tasks are slow
                report(tiltyard, "new artifact", REQUEST)
                report(tiltyard, "reused artifact", REQUEST | {"dedicated": True})
                for number, adapter in enumerate(adapters):
                    report(tiltyard, "variant", REQUEST | {"top_k": 10 + number})
                    report(tiltyard, "adapter", REQUEST | {"model_repo": str(adapter)})
        finally:
            tiltyard("down")


if __name__ == "__main__":
    main()
