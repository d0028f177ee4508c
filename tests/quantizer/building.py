from tiltyard.admission.check import check_model
from tiltyard.artifacts import checkpoint
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import Build, QuantizeSpec


def admit(repo):
    verdict = check_model(str(repo), None, context_tokens=64)
    assert verdict.ok, verdict.problems
    return verdict.facts.source


def spec(source, scheme, **options):
    return QuantizeSpec(builds=[Build(source=source, scheme=scheme, artifact="art", **options)])


def build(store, source, scheme, **options):
    work(spec(source, scheme, **options), store)
    return checkpoint.fetch(store, "art", store.root), checkpoint.read_manifest(store, "art").details
