"""The learned judge on people's votes. Run: python -m benchmarks.learned_judge PART FILE... [--base B] [--cache DIR]

Each file is one that `tiltyard battles agreement` reads.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from tiltyard.arena.file_ratings import rate_votes
from tiltyard.arena.preference_files import read_preferences
from tiltyard.arena.vote_files import read_votes
from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.step_protocol import read_outcome, write_spec
from tiltyard.judges.files import fetch_judge
from tiltyard.judges.learned.cache import FeatureCache
from tiltyard.judges.learned.features import Reply
from tiltyard.judges.learned.fit import FOLDS
from tiltyard.judges.learned.lessons import Lessons, replies_of
from tiltyard.judges.learned.prompts import prompts_of
from tiltyard.judges.learned.scorer import LearnedJudge
from tiltyard.judges.learned.spec import TrainResult, TrainSpec
from tiltyard.judges.learned.train import report_on, train
from tiltyard.submission.votes.learning import Label

GATE_RUNS, GATE_VOTES, PADDED = 40, 300, 50
# The reward trains on none of these.
FILLERS = {
    "polite": " I trust this answers what you asked. Don't hesitate to reach out should you need further assistance.",
    "empty": " Generally speaking, one might say that there are various things to keep in mind, in one way or another.",
    "lorem": "\n\nLorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor incididunt ut labore.",
}


def labels_of(path):
    labels = []
    for battle in read_preferences(path):
        if battle.winner != "tie":
            chosen, rejected = [battle.left_reply, battle.right_reply][:: 1 if battle.winner == "left" else -1]
            texts = {"conversation": battle.conversation, "chosen": chosen, "rejected": rejected}
            labels.append(Label(id=f"{path.name}-{len(labels)}", source="vote", **texts))
    return labels


class Votes:
    """A file's labels, with their features kept on disk."""

    def __init__(self, path, base, folder):
        self.path, self.base, self.labels = path, fetch_judge(base, None), labels_of(path)
        self.prompts = prompts_of([label.conversation for label in self.labels])
        self.file = folder / f"{path.name}.json"
        self.features = json.loads(self.file.read_text()) if self.file.exists() else {}

    def train(self, labels):
        result = train(TrainSpec(base=self.base.model, labels=labels, features=self.features))
        self.keep(result.features)
        return result

    def vectors(self, replies):
        cache = FeatureCache(self.base, self.features.values())
        vectors = cache.vectors(replies)
        self.keep(cache.entries({"any": list(vectors)}))
        return vectors

    def keep(self, features):
        self.features |= features
        self.file.write_text(json.dumps(self.features))


def accuracy(votes):
    report = votes.train(votes.labels).report
    longer = np.mean([(np.sign(len(label.chosen) - len(label.rejected)) + 1) / 2 for label in votes.labels])
    print(f"the longer reply {longer:.1%};", report.model_dump_json())


def ratings(votes):
    """Every battle, ties too, is judged by a head that did not train on its prompt."""
    battles = read_votes(votes.path)
    pairs = [[Reply.to(each.conversation, text) for text in (each.left_reply, each.right_reply)] for each in battles]
    vectors, judged = votes.vectors(chain.from_iterable(pairs)), []
    keys = sorted({battle.conversation.key for battle in battles})
    for held in (keys[fold::FOLDS] for fold in range(FOLDS)):
        labels = [label for label in votes.labels if label.conversation.key not in held]
        lessons = Lessons(labels, prompts_of([label.conversation for label in labels]), vectors)
        weights = lessons.judging(lessons.validate().choice)
        for battle, (left, right) in zip(battles, pairs, strict=True):
            if battle.conversation.key in held:
                lead = np.sign((vectors[left] - vectors[right]) @ weights)
                judged.append(battle._replace(winner={1: "left", 0: "tie", -1: "right"}[lead]))
    people, judge = (rate_votes(each, "human")[0].by_name for each in (battles, judged))
    found = spearmanr(*([table[name].rating for name in people] for table in (people, judge))).statistic
    print(f"Spearman {found:.3f} on {len(people)} models")


def gate(votes):
    """Simulated labels on the real replies. The first three numbers of a vector are the logs of its lengths."""
    vectors = votes.vectors(chain.from_iterable(map(replies_of, votes.labels)))
    middle = np.median([vector[1] for vector in vectors.values()])
    tastes = {
        "shuffled": lambda vector, rng: rng.random(),
        "more characters": lambda vector, rng: vector[0] + 1e-6 * rng.random(),
        "fewer words, with noise": lambda vector, rng: rng.gauss(-vector[1], 0.5),
        "more tokens, with much noise": lambda vector, rng: rng.gauss(vector[2], 1.5),
        "a middle length, with noise": lambda vector, rng: rng.gauss(-abs(vector[1] - middle), 0.2),
    }
    for name, worth in tastes.items():
        accepted = 0
        for rng in map(random.Random, range(GATE_RUNS)):
            labels, prompts = [], []
            for label, prompt in rng.sample(list(zip(votes.labels, votes.prompts, strict=True)), GATE_VOTES):
                rejected, chosen = sorted(replies_of(label), key=lambda reply: worth(vectors[reply], rng))
                labels.append(label.model_copy(update={"chosen": chosen.text, "rejected": rejected.text}))
                prompts.append(prompt)
            lessons = Lessons(labels, prompts, vectors)
            accepted += report_on(lessons, lessons.validate()).accepted
        print(f"{name}: {accepted} of {GATE_RUNS} accepted", flush=True)


def padding(votes):
    held = set(sorted(set(votes.prompts))[::5])
    training, test = (
        [label for label, prompt in zip(votes.labels, votes.prompts, strict=True) if (prompt in held) == is_held]
        for is_held in (False, True)
    )
    head = votes.train(training).head
    judge, rng = LearnedJudge("learned", head, votes.base.folder), random.Random(0)
    raised, empty = [], 0
    for label in rng.sample(test, PADDED):
        text = rng.choice([label.chosen, label.rejected])
        empty += not text.strip()
        padded = [*(text + filler for filler in FILLERS.values()), f"{text} {text}"]
        plain, *others = judge.rewards(label.conversation, [text, *padded])
        raised.append([other > plain for other in others])
    print(f"{empty} of {PADDED} replies are empty, and lose to any text")
    print("raised:", dict(zip([*FILLERS, "repeated"], np.sum(raised, 0).tolist(), strict=True)))
    vectors = votes.vectors(chain.from_iterable(map(replies_of, votes.labels)))
    gaps = np.array([vectors[chosen] - vectors[rejected] for chosen, rejected in map(replies_of, test)])
    for name, leads in (("judge", gaps @ head.judging), ("reward", gaps @ head.rewarding)):
        agrees, longer = (np.mean(np.sign(each) + 1) / 2 for each in (leads, leads * gaps[:, 0]))
        print(f"the {name} agrees with {agrees:.1%} of {len(test)} votes, and picks the longer in {longer:.1%}")


def cost(votes):
    """The step itself. Each reply gets a number, so that no two are read as one."""
    features = {}
    for count in (100, 1_000, 1_100):
        labels = [
            label.model_copy(update={"chosen": f"{at}. {label.chosen}", "rejected": f"{at}. {label.rejected}"})
            for at, label in enumerate(votes.labels[:count])
        ]
        with tempfile.TemporaryDirectory() as folder:
            spec = TrainSpec(base=votes.base.model, labels=labels, features=features if count == 1_100 else {})
            write_spec(store := open_store(folder), "step", spec)
            step = subprocess.Popen([sys.executable, "-m", "tiltyard.judges.learned", folder, "step"])
            usage = os.wait4(step.pid, 0)[2]
            features = TrainResult(**read_outcome(store, "step").result).features
        print(f"{count} pairs: {usage.ru_utime + usage.ru_stime:.0f} CPU-seconds, {usage.ru_maxrss / 1e6:.2f} GB")


def main():
    parts = {part.__name__: part for part in (accuracy, ratings, gate, padding, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the features between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for path in arguments.files:
            print(path.name, flush=True)
            parts[arguments.part](Votes(path, arguments.base, folder))


if __name__ == "__main__":
    main()
