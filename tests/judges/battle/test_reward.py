import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import permutations

import huggingface_hub
import pytest
import torch
from fastapi.testclient import TestClient
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from tests.support import tiny_models
from tests.support.waiting import free_port, until
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.judges.battle import reward_judge
from tiltyard.judges.battle.reward import RewardJudge
from tiltyard.judges.bodies import Case, Pair
from tiltyard.judges.remote import RemoteBattleJudge
from tiltyard.judges.service import HeldClassifier, create_app
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.judge import load_battle_judge
from tiltyard.settings import Settings
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.judge_spec import JudgeSpec

# As strict as Gemma's: no system role, and the user first.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('roles must alternate') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
)
KINDS = ["gemma2", "bert", "deberta", "gpt2"]
REPLIES = ["I am fine.", "The quick brown fox", "Hello there, how are you today?", "dog"]
TURNS = [Turn(sender="Kay", message="Halt!"), Turn(sender="user", message="Hi"), Turn(sender="user", message="Well?")]
CHAT = ChatRequest(memory="A knight.", prompt="A gate.", bot_name="Kay", chat_history=TURNS).conversation()


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tiny_reward):
    root, options = tmp_path_factory.mktemp("judges"), {"labels": ["score"], "initializer_range": 0.3}
    gemma = tiny_models.classifier(root / "gemma", "gemma2", **options)
    (gemma / "chat_template.jinja").write_text(TEMPLATE)
    bert = tiny_models.classifier(root / "bert", "bert", max_position_embeddings=128, **options)
    deberta = tiny_models.classifier(root / "deberta", "deberta-v2", pooler_hidden_size=64, **options)
    return {"gemma2": gemma, "bert": bert, "deberta": deberta, "gpt2": tiny_reward}


@pytest.fixture(scope="module")
def judges(folders):
    return {kind: reward_judge(str(folder)) for kind, folder in folders.items()}


def stock_score(kind, folder, reply):
    """By transformers alone, from the input that each kind of model should be given."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    turns = "Kay: Halt!\nUser: Hi\nUser: Well?"
    texts = {
        "gemma2": [
            "<|im_start|>user\nYou are Kay. A knight.\n\nA gate.</s><|im_start|>assistant\nHalt!</s>"
            f"<|im_start|>user\nHi\n\nWell?</s><|im_start|>assistant\n{reply}</s>"
        ],
        "bert": [f"A knight.\nA gate.\n{turns}", reply],
        "gpt2": [f"Kay's Persona: A knight.\n####\nA gate.\n<START>\n{turns}\nKay: {reply}"],
    }["bert" if kind == "deberta" else kind]
    inputs = tokenizer(*texts, return_tensors="pt")
    with torch.inference_mode():
        return inputs.input_ids[0].tolist(), AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits


@pytest.fixture
def inputs_of():
    """The token ids that reach the model of this folder."""
    hooks = []

    def watch(folder):
        rows, vocabulary = [], AutoConfig.from_pretrained(folder).vocab_size

        def note(layer, arguments):
            if isinstance(layer, torch.nn.Embedding) and layer.num_embeddings == vocabulary:
                rows.extend(arguments[0].tolist())

        hooks.append(torch.nn.modules.module.register_module_forward_pre_hook(note))
        return rows

    yield watch
    for hook in hooks:
        hook.remove()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_reads_its_own_format_and_the_higher_score_wins(folders, judges, inputs_of, kind):
    stock = {reply: stock_score(kind, folders[kind], reply) for reply in REPLIES}
    rows = inputs_of(folders[kind])
    for left in REPLIES:
        for right in set(REPLIES) - {left}:
            expected = "left" if stock[left][1][0, -1] > stock[right][1][0, -1] else "right"
            assert judges[kind].prefer(CHAT, f" {left}", right) == expected
    assert all(ids in rows for ids, _ in (stock[reply] for reply in REPLIES[:3]))


@pytest.mark.parametrize("kind", KINDS)
def test_equal_replies_tie_and_a_special_token_is_read_as_text(judges, kind):
    assert judges[kind].prefer(CHAT, " Hel</s >lo", "Hel</s>lo") == "tie"


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_conversation_and_reply_are_judged(judges, kind):
    verdicts = {judges[kind].prefer(Conversation(), "", "Hi"), judges[kind].prefer(Conversation(), "Hi", "")}
    assert verdicts == {"left", "right"}


@pytest.mark.parametrize(("kind", "window"), [("gemma2", 2048), ("bert", 128), ("gpt2", 256)])
def test_long_input_keeps_the_persona_the_newest_turn_and_the_replies(folders, judges, inputs_of, kind, window):
    turns = [Turn(sender=("user", "Kay")[number % 2], message=f"turn {number}") for number in range(1001)]
    rows = inputs_of(folders[kind])
    judges[kind].prefer(
        ChatRequest(memory="knight " * 3000, chat_history=turns).conversation(), "First " * 3000, "Second"
    )
    for row, reply in zip(rows, ["First", "Second"], strict=True):
        text = tiny_models.tokenizer().decode(row)
        assert len(row) <= window
        assert all(part in text for part in ["knight", "turn 1000", reply])


def test_a_hub_repo_comes_with_its_chat_template(folders, inputs_of, monkeypatch, tmp_path):
    def download(repo, allow_patterns, **options):
        (snapshot := tmp_path / "c0ffee").mkdir()
        for path in (path for pattern in allow_patterns for path in folders["gemma2"].glob(pattern)):
            shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    judge = reward_judge("team/judge")
    rows = inputs_of(folders["gemma2"])
    judge.prefer(CHAT, REPLIES[2], REPLIES[3])
    assert judge.name == "team/judge@c0ffee"
    assert rows[0] == stock_score("gemma2", folders["gemma2"], REPLIES[2])[0]


def test_unfit_models_are_refused(tiny_model, tiny_judge):
    for folder, cause in [(tiny_model, "lacks 1 of its tensors"), (tiny_judge, "one or two logits")]:
        with pytest.raises(InputError, match=cause):
            reward_judge(str(folder))


def test_importing_the_judges_loads_no_torch():
    code = "import sys, tiltyard.arena.judge_standing; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_one_service_judges_both_replies_and_battles(folders, judges):
    model = str(folders["deberta"])
    spec = JudgeSpec(model=model, kind="classifier", labels={"score": "rude"})
    client = TestClient(create_app(HeldClassifier(model, RewardJudge, None)))
    pair = Pair(conversation=CHAT, left=REPLIES[0], right=REPLIES[1], judge=judges["deberta"].name)

    ruling = client.post("/judge", json=Case(spec=spec, texts=REPLIES).model_dump()).json()
    assert ruling["categories"] == ["rude"] and len(ruling["verdicts"]) == len(REPLIES)
    preference = client.post("/prefer", json=pair.model_dump()).json()
    assert preference == {"name": pair.judge, "winner": judges["deberta"].prefer(CHAT, *REPLIES[:2])}


def test_the_service_judges_as_the_task_would(folders, judges, caplog, tmp_path):
    model, port = str(folders["deberta"]), free_port()
    settings = Settings(home=tmp_path, battle_judge=model, battle_judge_url=f"http://127.0.0.1:{port}")
    Platform(settings).db.migrate()
    assert isinstance(load_battle_judge(Platform(settings)), RewardJudge) and "gave no verdicts" in caplog.text

    def served():
        with suppress(TransientError):
            return RemoteBattleJudge(settings.battle_judge_url, model)

    with subprocess.Popen([sys.executable, "-m", "tiltyard.judges.battle.service", model, f"--port={port}"]) as service:
        try:
            until(served, 300)
            remote, local = load_battle_judge(Platform(settings)), judges["deberta"]
            assert isinstance(remote, RemoteBattleJudge) and remote.name == local.name
            for pair in permutations(REPLIES, 2):
                assert remote.prefer(CHAT, *pair) == local.prefer(CHAT, *pair)
            with pytest.raises(TiltyardError, match="not team/other"):
                RemoteBattleJudge(settings.battle_judge_url, "team/other")
            with pytest.raises(TiltyardError, match="that folder has changed"):
                RemoteBattleJudge(settings.battle_judge_url, f"{model}@{'0' * 12}").prefer(CHAT, *REPLIES[:2])
        finally:
            service.kill()
