"""Labels as rows of numbers, and the two sets of weights that are fitted on them."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiltyard.judges.learned.features import LENGTH, STATES, STYLE, WORDS, Floats, Reply
from tiltyard.judges.learned.fit import Choice, Validation, fit_all
from tiltyard.judges.learned.length import length_rows
from tiltyard.judges.learned.sample import Sample, effective_count
from tiltyard.submission.votes.learning import Label

_VARIED_PROMPTS = 100


def replies_of(label: Label) -> list[Reply]:
    return [Reply.to(label.conversation, text) for text in (label.chosen, label.rejected) if text is not None]


class Lessons:
    """The votes must come first among the labels."""

    def __init__(self, labels: Sequence[Label], prompts: Sequence[str], vectors: Mapping[Reply, Floats]) -> None:
        self.sources = np.array([label.source for label in labels])
        is_vote, is_thumb = self.sources == "vote", self.sources == "thumb"
        # Numbered in the order of their hashes, those with votes first, so that the folds share the votes evenly.
        voted = {prompt for prompt, vote in zip(prompts, is_vote, strict=True) if vote}
        numbers = {prompt: at for at, prompt in enumerate([*sorted(voted), *sorted(set(prompts) - voted)])}
        self._prompts = np.array([numbers[prompt] for prompt in prompts])
        self._weights = np.array([label.weight for label in labels], float)
        for source in set(self.sources):
            its = self._weights[self.sources == source]
            self._weights[self.sources == source] *= effective_count(its) / its.sum()
        self.votes = Sample(self._weights, self._prompts).among(is_vote)
        others = [self.sources == source for source in sorted(set(self.sources) - {"vote"})]
        self.mixes = [is_vote, *(is_vote | other for other in others), *[np.ones_like(is_vote)] * (len(others) > 1)]

        sides = [replies_of(label) for label in labels]
        winners, losers = (np.array([vectors[its[side]] for its in sides]) for side in (0, -1))
        # A thumb sets its reply against the average one, with a term of its own for how often thumbs are up.
        thumbs = np.array([(label.rejected is None) - (label.chosen is None) for label in labels], np.float32)
        if is_thumb.any():
            losers[thumbs > 0] = winners[thumbs < 0] = winners[is_thumb].mean(0)
        self._lengths = length_rows(winners, losers)
        self._longer = np.tanh(3 * (winners - losers)[:, LENGTH].mean(1))  # bounded, or a few empty replies would rule
        self._scales = _scales((winners - losers)[is_vote], len(numbers))
        self._rows = np.column_stack([(winners - losers) * self._scales, 3 * thumbs])

    def validate(self) -> Validation:
        return Validation(self._rows, self._weights, self._prompts, self.mixes)

    def margins_by_length(self) -> list[Floats]:
        """Held out, of a flexible judge of length and of a straight one, which few or noisy votes fit better."""
        judges = self._lengths, self._rows[:, LENGTH]
        return [Validation(rows, self._weights, self._prompts, self.mixes[:1]).margins for rows in judges]

    def judging(self, choice: Choice) -> Floats:
        used = self.mixes[choice.mix]
        return fit_all(self._rows[used], self._weights[used], choice.penalty)[:-1] * self._scales

    def rewarding(self, choice: Choice, unpadded: Floats) -> Floats:
        """Scaled so that two replies to one prompt typically differ by 1. `unpadded` has replies less padded copies."""
        used = self.mixes[choice.mix]
        weights, padding = self._weights[used], np.pad(unpadded * self._scales, ((0, 0), (0, 1)))
        rows = np.vstack([self._rows[used], padding])
        rows[:, LENGTH] = 0
        labelled = rows[: len(weights)]
        # The states and the style also tell length. So the fit loses the direction in which they grow with it.
        with_length = (self._longer[used] * weights) @ labelled
        with_length /= np.linalg.norm(with_length) or 1
        rows -= np.outer(rows @ with_length, with_length)
        # Together, the padded replies weigh as much as the labels.
        fitted = fit_all(rows, np.append(weights, np.full(len(padding), weights.sum() / len(padding))), choice.penalty)
        spread = np.sqrt(np.average((labelled @ fitted) ** 2, weights=weights))
        return fitted[:-1] * self._scales / (spread or 1)


def _scales(gaps: Floats, prompts: int) -> Floats:
    """Each part of a vector gets the same total variance, or hundreds of states would drown the rest."""
    spread = np.sqrt((gaps**2).mean(0))
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    scales[STYLE] = np.minimum(scales[STYLE], 5)  # a trait of two or three replies must not count as a large one
    for part in (LENGTH, STYLE, STATES):
        scales[part] /= np.sqrt(len(scales[part]))
    scales[WORDS] = 1 / (np.linalg.norm(spread[WORDS]) or 1)  # one for all, so that a rare word counts for little
    # These also tell the topic, so what they show on a few prompts carries over to others less than style does.
    scales[WORDS.start :] *= min(1, prompts / _VARIED_PROMPTS) ** 0.5
    return scales
