"""The pipeline on real records and a real store. Servers are stand-ins here, so that faults can be injected."""

import itertools

from tiltyard.artifacts.checkpoint import seal
from tiltyard.pipeline import lifecycle, rollout
from tiltyard.pipeline.admit import admit
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.steps import Deploy, Quantize, server_spec
from tiltyard.pipeline.waiting import advance
from tiltyard.records import claims
from tiltyard.runtime.servers import ServerState
from tiltyard.submission.runs import Run, dag_id, now


class FakeServers:
    def __init__(self):
        self.states = {}

    def start(self, name, spec, placement):
        return self.states.setdefault(name, ServerState(f"http://127.0.0.1:9/{name}")).endpoint

    def state(self, name):
        return self.states.get(name)

    def remove(self, name):
        self.states.pop(name, None)

    def existing(self):
        return dict.fromkeys(self.states, now())

    def kill(self, name):
        self.states[name] = ServerState(self.states[name].endpoint, "out of memory")


class Yard:
    """Plays the scheduler's part."""

    def __init__(self, platform, model):
        self.platform, self.model, self._numbers = platform, model, itertools.count()

    def configure(self, **settings):
        self.platform.settings = self.platform.settings.model_copy(update=settings)

    def run(self, dag, conf, user="owner"):
        return Run(dag_id=dag_id(dag), run_id=f"run-{next(self._numbers)}", user=user, conf=conf)

    def admitted(self, user="owner", **conf):
        repo = {} if "submissions" in conf else {"model_repo": str(self.model)}
        run = self.run("submission", repo | conf, user)
        return Job(self.platform, run, admit(self.platform, run))

    def quantize(self, job):
        plan = job.record().books.plan
        for artifact in filter(None, [plan.artifact, plan.reward_artifact]):
            seal(self.platform.store, artifact, [], {"scheme": "w8a16"})
        assert not Quantize(job).prepare()

    def deploy(self, job):
        step, record = Deploy(job), job.record()
        endpoint = self.platform.servers.start(step.server, server_spec(self.platform, record), None)
        step._accept({"endpoint": endpoint})

    def live(self, user="owner", **conf):
        job = self.admitted(user, **conf)
        assert advance(job, "server")
        if not job.record().is_blend:
            self.quantize(job)
            self.deploy(job)
        rollout.go_live(job)
        rollout.settle(job)
        return job

    def act(self, job, action, user="owner"):
        run = self.run("lifecycle", {"submission_id": job.submission_id, "action": action}, user)
        lifecycle.act(self.platform, run)
        return Job(self.platform, run, job.submission_id)

    def holdings(self):
        """Counts of servers, stored folders and claims."""
        store = self.platform.store
        folders = {file.key.split("/")[1] for kind in ("models", "rewards", "steps") for file in store.files(kind)}
        with self.platform.db.read() as db:
            return len(self.platform.servers.existing()), len(folders), len(claims.find(db))
