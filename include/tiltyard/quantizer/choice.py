"""Which of a build's schemes to use, judged by the figures in the store. Importing this loads no torch."""

from dataclasses import dataclass

from tiltyard.artifacts.checkpoint import Manifest, read_manifest
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError
from tiltyard.quantizer.spec import Build
from tiltyard.submission.scores.measurements import Fidelity

# All that stays of an artifact that failed its check, so that a resubmission need not make it again.
REJECTION = "tiltyard-rejected.json"


@dataclass(frozen=True)
class Choice:
    build: Build
    manifest: Manifest | None  # None when it has yet to be made
    passed_over: list[str]  # why each earlier scheme will not do


def choose(store: Store, build: Build) -> Choice:
    """The first scheme that is not known to be past its limit."""
    passed_over: list[str] = []
    option: Build | None = build
    while option:
        manifest = read_manifest(store, option.artifact)
        fidelity = fidelity_of(manifest) if manifest else _rejection(store, option)
        if fidelity is None or option.accepts(fidelity):
            return Choice(option, manifest, passed_over)
        passed_over.append(f"{option.scheme} is past the KL limit of {option.max_kl:g} ({fidelity})")
        option = option.fallback
    raise TiltyardError(f"{'; '.join(passed_over)}. Submit it with a safer quantization, such as none.")


def reject(store: Store, build: Build, fidelity: Fidelity) -> None:
    store.delete(build.artifact)
    store.write(f"{build.artifact}/{REJECTION}", fidelity.model_dump_json().encode())


def fidelity_of(manifest: Manifest) -> Fidelity | None:
    return Fidelity.model_validate(figures) if (figures := manifest.details.get("fidelity")) else None


def _rejection(store: Store, build: Build) -> Fidelity | None:
    content = store.read(f"{build.artifact}/{REJECTION}")
    return None if content is None else Fidelity.model_validate_json(content)
