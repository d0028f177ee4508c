"""A run's failure is stored when it happens, whatever the log says."""


def test_a_later_line_of_the_log_leaves_the_cause(yard):
    job = yard.admitted()
    job.note_failure("deploy", "no\0 memory")
    job.note("deploy", "INFO", "a late line of the pod")
    assert str(job.failure()) == "deploy: no memory"


def test_the_failure_of_an_earlier_try_is_not_the_cause_of_a_kill(yard):
    job = yard.admitted()
    job.note_failure("quantize", "the store is down")
    with job.stage("quantize", "Trying again"):
        job.note("quantize", "ERROR", "a library complains")
    assert str(job.failure("it was killed")) == "quantize: the run was stopped: it was killed"
