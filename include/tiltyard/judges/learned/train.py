"""From labels to a judge and its report."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError
from tiltyard.judges.files import JudgeFiles, fetch_judge
from tiltyard.judges.learned import acceptance
from tiltyard.judges.learned.cache import FeatureCache
from tiltyard.judges.learned.features import Floats
from tiltyard.judges.learned.fit import FOLDS, Validation, hits
from tiltyard.judges.learned.head import Head
from tiltyard.judges.learned.lessons import Lessons, replies_of
from tiltyard.judges.learned.padding import padded_replies
from tiltyard.judges.learned.prompts import prompts_of
from tiltyard.judges.learned.spec import TrainResult, TrainSpec
from tiltyard.submission.votes.judge_names import split_revision
from tiltyard.submission.votes.learning import CurvePoint, JudgeReport, Label

log = logging.getLogger(__name__)

_CURVE_SHARES = (0.125, 0.25, 0.5)


def work(spec: TrainSpec, store: Store) -> TrainResult:
    """Train a judge on people's labels, and test it on prompts that it did not train on."""
    return train(spec, os.environ.get("HF_TOKEN") or None)


def train(spec: TrainSpec, hub_token: str | None = None) -> TrainResult:
    labels = sorted(spec.labels, key=lambda label: (label.source != "vote", label.id))
    votes = [label for label in labels if label.source == "vote"]
    prompts = prompts_of([label.conversation for label in labels])
    if not acceptance.are_enough(voted := prompts[: len(votes)]):
        decision = acceptance.decide([acceptance.too_few(voted)])
        report = JudgeReport(**decision._asdict(), pairs=len(votes), prompts=len(set(voted)))
        kept = {label.id: spec.features[label.id] for label in labels if label.id in spec.features}
        return TrainResult(report=report, features=kept)

    model, revision = split_revision(spec.base)
    base = fetch_judge(model, hub_token, revision)
    cache, padded = FeatureCache(base, spec.features.values()), padded_replies(votes)
    replies = {label.id: [*replies_of(label), *padded.get(label.id, ())] for label in labels}
    vectors = cache.vectors(chain.from_iterable(replies.values()))

    log.info("fitting %d votes and %d other labels in %d folds", len(votes), len(labels) - len(votes), FOLDS)
    lessons = Lessons(labels, prompts, vectors)
    validation = lessons.validate()
    report = report_on(lessons, validation, _incumbent(spec, labels, prompts, base, cache, hub_token))
    unpadded = np.array([vectors[plain] - vectors[longer] for plain, longer in padded.values()])
    head = Head(
        base=base.model,
        revision=base.revision,
        judging=lessons.judging(validation.choice).tolist(),
        rewarding=lessons.rewarding(validation.choice, unpadded).tolist(),
        accuracy=report.accuracy,
    )
    return TrainResult(report=report, head=head, features=cache.entries(replies))


def report_on(lessons: Lessons, validation: Validation, incumbent: acceptance.Incumbent | None = None) -> JudgeReport:
    votes, margins, by_length = lessons.votes, validation.margins, lessons.margins_by_length()
    given, used = Counter(lessons.sources.tolist()), Counter(lessons.sources[lessons.mixes[validation.choice.mix]])
    findings = [acceptance.against_length(votes, margins, by_length)]
    if incumbent:
        findings.append(acceptance.against_incumbent(votes, margins, incumbent))
    for source, plural in (("retry", "retries"), ("thumb", "thumbs")):
        if given[source]:
            outcome = "helped on held-out votes, and are used" if used[source] else "did not help, and are left out"
            findings.append(acceptance.Finding(True, f"The {plural} ({given[source]:,}) {outcome}."))
    accuracy = votes.share(hits(margins))
    curve = dict([*map(validation.with_fewer, _CURVE_SHARES), (round(len(margins) * (1 - 1 / FOLDS)), margins)])
    return JudgeReport(
        **acceptance.decide(findings)._asdict(),
        pairs=len(margins),
        prompts=len(set(votes.prompts)),
        accuracy=accuracy.value,
        low=accuracy.low,
        high=accuracy.high,
        length_baseline=max(votes.share(hits(each)).value for each in by_length),
        retries=used["retry"],
        thumbs=used["thumb"],
        curve=[CurvePoint(pairs=pairs, accuracy=votes.share(hits(its)).value) for pairs, its in curve.items() if pairs],
    )


def _incumbent(
    spec: TrainSpec,
    labels: Sequence[Label],
    prompts: Sequence[str],
    base: JudgeFiles,
    cache: FeatureCache,
    hub_token: str | None,
) -> acceptance.Incumbent | None:
    if (head := spec.incumbent) is None:
        return None
    is_seen = np.array([label.id in spec.seen for label in labels])
    known, count = set(compress(prompts, is_seen)), sum(label.source == "vote" for label in labels)
    fresh = np.array([prompt not in known for prompt in prompts[:count]])
    same_base, margins = head.revision == base.revision, None
    if acceptance.are_enough(list(compress(prompts, fresh))):
        try:
            its_cache = cache if same_base else FeatureCache(fetch_judge(head.base, hub_token, head.revision))
            margins = _margins(head, its_cache, list(compress(labels, fresh)))
        except InputError as error:  # or a base that is gone would block every later judge
            log.warning("the judge in use cannot run, so its recorded accuracy stands in: %s", error)
    is_continued = same_base and bool(2 * is_seen.sum() >= len(spec.seen))
    return acceptance.Incumbent(fresh, margins, is_seen[:count], head.accuracy, is_continued)


def _margins(head: Head, cache: FeatureCache, votes: Sequence[Label]) -> Floats:
    pairs = [replies_of(vote) for vote in votes]
    vectors = cache.vectors(chain.from_iterable(pairs))
    return np.array([vectors[winner] - vectors[loser] for winner, loser in pairs]) @ np.array(head.judging)
