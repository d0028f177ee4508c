"""The fit and its gate, on synthetic features. All the votes are simulated."""

import numpy as np
import pytest
from scipy import optimize, stats

from tiltyard.judges.learned.acceptance import Incumbent, against_incumbent
from tiltyard.judges.learned.features import LENGTH, STATES, Reply
from tiltyard.judges.learned.fit import fit_all
from tiltyard.judges.learned.lessons import Lessons
from tiltyard.judges.learned.prompts import prompts_of
from tiltyard.judges.learned.sample import Sample
from tiltyard.judges.learned.train import report_on
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.votes.learning import Label

WIDTH = STATES.start + 30
CHAT = Conversation()


def taste(vector):
    return vector[-10:].sum()


def coin(vector):
    return 0


class Crowd:
    def __init__(self, seed):
        self.rng, self.labels, self.prompts, self.vectors = np.random.default_rng(seed), [], [], {}

    def reply(self):
        """Its three lengths differ a little, and ten of its states give its length away."""
        vector, length = self.rng.normal(size=WIDTH), self.rng.normal(4, 0.7)
        vector[LENGTH] = length + self.rng.normal([1.7, 0, 0.3], 0.15)
        vector[STATES][:10] += 3 * length
        self.vectors[Reply("", text := str(len(self.vectors)))] = vector.astype(np.float32)
        return text

    def add(self, count, utility, noise=0.0, source="vote", weight=1.0, times=1, flipped=0.0):
        for number in range(count):
            texts = self.reply(), self.reply()
            worth = {text: utility(self.vectors["", text]) + noise * self.rng.gumbel() for text in texts}
            chosen, rejected = sorted(texts, key=worth.get, reverse=self.rng.random() >= flipped)
            if source == "thumb":
                chosen, rejected = (texts[0], None) if worth[texts[0]] > -2 else (None, texts[0])
            label = Label(id="", source=source, conversation=CHAT, chosen=chosen, rejected=rejected, weight=weight)
            self.labels += [label] * times
            self.prompts += [f"prompt {number // 2}"] * times
        return self

    def report(self):
        lessons = Lessons(self.labels, self.prompts, self.vectors)
        return report_on(lessons, lessons.validate())


def test_the_fit_finds_the_optimum_that_scipy_does():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(0.3, 1, (200, 8)), rng.uniform(0.1, 2, 200)
    best = optimize.minimize(lambda w: weights @ np.logaddexp(0, -rows @ w) + 1.5 * w @ w, np.zeros(8))
    assert fit_all(rows, weights, 3) == pytest.approx(best.x, abs=1e-3)


def test_an_interval_is_that_of_the_prompts_means():
    means = np.random.default_rng(0).normal(size=12)
    mean = Sample(np.full(60, 0.1), np.repeat(np.arange(12), 5)).mean(np.repeat(means, 5))
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert (mean.value - mean.margin, mean.value + mean.margin) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("utility", "noise"),
    [
        (coin, {"noise": 1}),
        (coin, {"noise": 1, "times": 3}),
        (lambda vector: vector[0], {}),
        (lambda vector: -vector[1], {"noise": 0.5}),
        (lambda vector: vector[2], {"flipped": 0.2}),
        (lambda vector: -abs(vector[1] - 4), {}),
    ],
    ids=["shuffled", "shuffled and repeated", "more characters", "fewer words", "more tokens", "a middle length"],
)
def test_votes_with_no_taste_but_for_length_are_refused(utility, noise):
    for seed in range(3):
        report = Crowd(seed).add(150, utility, **noise).report()
        assert not report.accepted
        assert "a judge of length alone" in report.reasons[0]


def test_a_taste_beside_one_for_length_is_accepted_whatever_the_weights_sum_to():
    reports = [
        Crowd(0).add(300, lambda vector: taste(vector) + 3 * vector[0], 1, weight=weight).report()
        for weight in (1, 1 / 32)
    ]
    assert reports[0].accepted and reports[0].low > reports[0].length_baseline > 0.6
    assert reports[0] == reports[1]


def test_a_capped_voter_counts_for_little():
    assert Crowd(0).add(150, taste).add(150, lambda vector: -taste(vector), weight=0.02).report().accuracy > 0.75


def test_about_as_many_more_votes_as_it_asks_for_get_it_accepted():
    first = [Crowd(seed).add(100, taste, 3).report() for seed in range(6)]
    asked = {seed: report.votes_needed for seed, report in enumerate(first) if not report.accepted}
    assert len(asked) >= 3
    assert (
        sum(Crowd(seed).add(100 + more, taste, 3).report().accepted for seed, more in asked.items()) >= len(asked) / 2
    )


@pytest.mark.parametrize("source", ["retry", "thumb"])
def test_retries_and_thumbs_are_used_only_where_they_help(source):
    def votes():
        return Crowd(0).add(80, taste, 2)

    alone, other = votes().report(), {"retry": "thumb", "thumb": "retry"}[source]
    helped = votes().add(300, taste, 1, source).add(300, lambda vector: -taste(vector), 1, other).report()
    assert {"retry": helped.retries, "thumb": helped.thumbs} == {source: 300, other: 0}
    assert helped.pairs == 80 and helped.accuracy > alone.accuracy


def test_labels_on_a_held_out_prompt_do_not_flatter_its_votes():
    crowd = Crowd(0).add(80, coin, 1)
    crowd.labels += [label.model_copy(update={"source": "retry"}) for label in crowd.labels]
    crowd.prompts *= 2
    assert crowd.report().accuracy < 0.62


def margins(right):
    """Of 200 votes."""
    return np.where(np.arange(200) * 37 % 100 < 100 * right, 1.0, -1.0)


ALL, NONE = np.ones(200, bool), np.zeros(200, bool)


@pytest.mark.parametrize(
    ("incumbent", "reason"),
    [
        (Incumbent(ALL, margins(0.8), NONE, 0.99, False), None),
        (Incumbent(ALL, margins(0.81), NONE, None, False), "new to the judge in use"),
        (Incumbent(ALL, margins(0.81), NONE, None, True), None),
        (Incumbent(ALL, margins(0.9), NONE, None, True), "it agrees with 80.0%, and that judge with 90.0%"),
        (Incumbent(NONE, None, ALL, 0.82, True), None),
        (Incumbent(NONE, None, ALL, 0.82, False), "was tested on"),
        (Incumbent(NONE, None, ALL, 0.9, True), "was tested on"),
        (Incumbent(NONE, None, NONE, 0.6, True), "needs 50 votes on 10 prompts that the judge in use has not"),
    ],
)
def test_a_judge_must_be_no_worse_than_the_one_in_use(incumbent, reason):
    found = against_incumbent(Sample(np.ones(200), np.arange(200)), margins(0.8), incumbent)
    assert found.passed if reason is None else not found.passed and reason in found.sentence


def chat(*texts, memory="A pirate."):
    turns = [Message(role="assistant" if at % 2 else "user", content=text) for at, text in enumerate(texts)]
    return Conversation(messages=turns, memory=memory)


def test_the_turns_of_one_chat_are_one_prompt_even_as_its_memory_changes():
    texts = [f"Turn {number}" for number in range(41)]
    turns = [chat(*texts[:end], memory=str(end)) for end in range(1, 42, 2)]
    *names, branch, other = prompts_of([*turns, chat("turn  0", "Another reply", "Why?"), chat("Something else")])
    assert set(names) == {branch} != {other}


def test_chats_that_share_only_a_persona_or_a_greeting_are_apart():
    openings = [["hi", "Ahoy!", "how are you", "Fine.", f"Question {number}"] for number in range(30)]
    first = prompts_of([*(chat(*texts) for texts in openings), *(chat(*texts, "Aye.", "Why?") for texts in openings)])
    assert len(set(first)) == 30 and first[:30] == first[30:]
    assert len(set(prompts_of([chat("Go", memory=f"Task {number}") for number in range(30)] * 2))) == 30
    assert len(set(prompts_of([Conversation(memory="A"), Conversation(memory="B")]))) == 2
