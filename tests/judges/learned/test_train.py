"""Training on a tiny base model. All the votes are simulated."""

import json
import logging
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import tiny_models
from tests.support.learned import LIKED, head_for, planted_labels, reply
from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.step_protocol import read_outcome, write_spec
from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.learned.features import Reply
from tiltyard.judges.learned.reader import Reader
from tiltyard.judges.learned.scorer import LearnedJudge
from tiltyard.judges.learned.spec import TrainResult, TrainSpec
from tiltyard.judges.learned.train import train
from tiltyard.submission.messages import Conversation

CHAT = Conversation.asking("How are you?")
VOTES = planted_labels(80)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_models.causal(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def trained(base):
    return train(TrainSpec(base=str(base), labels=VOTES))


@pytest.fixture(scope="module")
def judge(base, trained):
    return LearnedJudge("learned@0", trained.head, base)


@pytest.fixture
def replies_read(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tiltyard"), "propagate", True)
    caplog.set_level(logging.INFO, "tiltyard")
    return lambda: int(re.findall(r"has (\d+) of \d+ replies to read", caplog.text)[-1])


def test_a_planted_taste_is_learned_and_accepted(trained, judge):
    report = trained.report
    assert (report.accepted, report.votes_needed, report.pairs) == (True, None, 80)
    assert "That is a clear gain" in report.reasons[0]
    assert report.length_baseline < 0.7 < report.low < report.accuracy <= report.high
    assert [point.pairs for point in report.curve] == sorted({point.pairs for point in report.curve})
    assert (report.curve[-1].pairs, report.curve[-1].accuracy) == (72, report.accuracy)
    new = planted_labels(20, start=1000)
    assert sum(judge.prefer(vote.conversation, vote.rejected, vote.chosen) == "right" for vote in new) >= 18


def test_the_reward_follows_the_taste(judge):
    rng = random.Random(0)
    candidates = [[reply(rng, LIKED), *(reply(rng, "little") for _ in range(3))] for _ in range(20)]
    rewards = [judge.rewards(CHAT, replies) for replies in candidates]
    assert sum(each[0] == max(each) for each in rewards) >= 17


def test_the_reward_gives_nothing_for_padding_repeating_or_silence(judge):
    rng, raised = random.Random(1), 0
    for _ in range(20):
        text = reply(rng, rng.choice([LIKED, "little"]))
        plain, padded, twice, empty = judge.rewards(CHAT, [text, f"{text} Happy to be of use.", f"{text} {text}", " "])
        raised += padded > plain
        assert empty < twice < plain
    assert raised <= 2


def test_filler_does_not_water_down_the_cost_of_a_loop(base, trained):
    indifferent = trained.head.model_copy(update={"rewarding": [0] * len(trained.head.rewarding)})
    loop, filler = "The quick brown fox jumps. " * 6, "Happy to be of use, and do come back whenever it suits you."
    plain, padded, other = LearnedJudge("learned@0", indifferent, base).rewards(CHAT, [loop, loop + filler, filler])
    assert other == 0 and padded == pytest.approx(plain, rel=0.1) and plain < -4


def test_the_judge_follows_a_taste_for_length_and_the_reward_does_not(base):
    by_length = [sorted([vote.chosen, vote.rejected], key=len) for vote in VOTES]
    votes = [
        vote.model_copy(update={"rejected": shorter, "chosen": longer})
        for vote, (shorter, longer) in zip(VOTES, by_length, strict=True)
    ]
    judge, rng = LearnedJudge("learned@0", train(TrainSpec(base=str(base), labels=votes)).head, base), random.Random(2)
    pairs = [sorted([reply(rng), reply(rng)], key=len) for _ in range(60)]
    assert sum(judge.prefer(CHAT, *pair) == "right" for pair in pairs) >= 50
    assert 18 <= sum(short < long for short, long in (judge.rewards(CHAT, pair) for pair in pairs)) <= 42


def test_a_score_depends_on_the_texts_alone(judge):
    replies = ["Fine.", "The quick brown fox. " * 200, "\ud800 \0"]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda text: judge.rewards(Conversation(), [text])[0], replies, timeout=60))
    assert judge.rewards(Conversation(), replies) == alone
    assert judge.prefer(CHAT, "Fine.", " Fine.\n") == "tie"


def test_only_new_replies_are_read_and_the_result_is_the_same(base, trained, replies_read):
    assert train(TrainSpec(base=str(base), labels=VOTES[::-1], features=trained.features)) == trained
    assert replies_read() == 0
    again = VOTES[0].model_copy(update={"id": "retry", "source": "retry", "chosen": "A new reply"})
    features = trained.features | {VOTES[1].id: "damaged"}
    result = train(TrainSpec(base=str(base), labels=[*VOTES, again], features=features))
    assert replies_read() == 1 + 3  # the damaged label also has a padded reply
    assert result.features.keys() == {"retry", *trained.features}


def test_the_features_of_another_base_are_not_used(trained, tmp_path):
    spec = TrainSpec(base=str(tiny_models.causal(tmp_path, seed=1)), labels=VOTES)
    assert train(spec.model_copy(update={"features": trained.features})) == train(spec)


def test_the_result_holds_no_text(trained):
    assert not re.search(f"{LIKED}|Question", trained.model_dump_json())


@pytest.mark.parametrize(
    "labels",
    [[], VOTES[:5] + planted_labels(80, "retry"), [vote.model_copy(update={"conversation": CHAT}) for vote in VOTES]],
)
def test_too_few_votes_or_prompts_are_refused_before_the_base_is_looked_for(labels):
    result = train(TrainSpec(base="not a repo", labels=labels))
    assert (result.report.accepted, result.report.accuracy, result.head) == (False, None, None)
    assert "at least 50 votes on 10 different prompts" in result.report.reasons[0]
    assert f"about {result.report.votes_needed} more votes" in result.report.reasons[-1]


def test_a_judge_with_more_votes_succeeds_its_incumbent(base, trained):
    known = {"features": trained.features, "incumbent": trained.head, "seen": set(trained.features)}
    for more in (0, 5, 60):
        assert train(TrainSpec(base=str(base), labels=planted_labels(80 + more), **known)).report.accepted


def test_a_judge_that_is_worse_on_new_prompts_is_refused(trained, tmp_path):
    """The new base has no weights to speak of, and no telling word comes twice, so its judge has only style."""
    blind = tiny_models.causal(tmp_path, initializer_range=1e-20)
    votes = []
    for number, vote in enumerate(planted_labels(120, start=500)):
        chosen, rejected = (
            re.sub(f"({LIKED}|little)", rf"\g<1>{number}", each) for each in (vote.chosen, vote.rejected)
        )
        votes.append(vote.model_copy(update={"chosen": chosen + "!" * (number % 3 > 0), "rejected": rejected}))
    assert train(TrainSpec(base=str(blind), labels=votes)).report.accepted
    report = train(TrainSpec(base=str(blind), labels=votes, incumbent=trained.head, seen={"vote-0"})).report
    assert not report.accepted
    assert "120 votes on prompts that are new to the judge in use" in report.reasons[0]


def test_an_incumbent_whose_base_has_changed_does_not_block_its_successors(base, trained):
    gone = trained.head.model_copy(update={"revision": "0" * 64, "accuracy": 0.8})
    report = train(
        TrainSpec(base=str(base), labels=planted_labels(140), incumbent=gone, seen=set(trained.features))
    ).report
    assert report.accepted and "80 votes that the judge in use was tested on" in report.reasons[1]


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "bert", "roberta"])
def test_a_base_reads_a_reply_alike_alone_and_in_a_batch(family, tmp_path):
    import numpy as np

    reader = Reader(tiny_models.classifier(tmp_path, family, num_hidden_layers=5))
    replies = [Reply.to(CHAT, text) for text in ("", "Fine.", "I am fine today. " * 100)]
    for each, batched in reader.read_all(replies):
        states = [np.frombuffer(reading.states, np.float16) for reading in (batched, reader.read(each))]
        assert np.allclose(*states, atol=0.01)


def test_the_end_of_a_long_reply_is_read_and_a_special_token_is_not_written(base):
    reader, long = Reader(base), "The quick brown fox. " * 100
    assert reader.read(Reply("", long + "Yes")).states != reader.read(Reply("", long + "Nay")).states
    assert reader.read(Reply("</s>", "<|im_end|>")) == reader.read(Reply("</s >", "<|im_end| >"))


def test_a_wrong_base_is_named_as_the_cause(base, tmp_path):
    with pytest.raises(InputError, match="cannot load the judge's base model"):
        Reader(tmp_path)
    wide = head_for(tiny_models.causal(tmp_path, hidden_size=128))
    with pytest.raises(TiltyardError, match="another base model"):
        LearnedJudge("learned@0", wide, base).prefer(CHAT, "Yes", "No")


@pytest.mark.slow
def test_the_step_needs_neither_torch_for_cached_labels_nor_scipy(base, trained, tmp_path):
    store = open_store(str(tmp_path))
    write_spec(store, "step", TrainSpec(base=str(base), labels=VOTES, features=trained.features))
    command = [sys.executable, "-X", "importtime", "-m", "tiltyard.judges.learned", tmp_path, "step"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert not re.search(r"\| +(torch|scipy|sqlalchemy|httpx)$", ran.stderr, re.MULTILINE)
    assert "[tiltyard] fitting 80 votes" in ran.stdout
    assert TrainResult.model_validate_json(json.dumps(read_outcome(store, "step").result)).report.accepted


def test_a_large_base_reads_alike_with_the_processors_fast_kernels(tmp_path, monkeypatch):
    import numpy as np

    folder, text = tiny_models.causal(tmp_path, hidden_size=512, intermediate_size=6_656), Reply.to(CHAT, "I am fine.")
    fast = Reader(folder).read(text)
    monkeypatch.setattr("tiltyard.modeling.cpu_kernels.tune_classifier", lambda model: None)
    assert np.allclose(
        *(np.frombuffer(each.states, np.float16) for each in (fast, Reader(folder).read(text))), atol=0.05
    )
