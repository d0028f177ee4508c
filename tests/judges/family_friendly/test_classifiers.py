import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress
from fnmatch import fnmatch

import huggingface_hub
import pytest

from tests.support import tiny_models
from tests.support.waiting import free_port, until
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.judges import family_friendly
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.judges.family_friendly.classifiers import ReplyClassifier
from tiltyard.judges.files import fetch_judge
from tiltyard.judges.remote import RemoteJudge
from tiltyard.submission.scores.judge_spec import DEFAULT_POLICY, JudgeSpec

LABELS = ["entailment", "neutral", "contradiction"]


def load_judge(model, **spec):
    return family_friendly.load_judge(JudgeSpec(model=str(model), **spec))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Wide weights, so that different texts get clearly different scores."""
    return tiny_models.classifier(tmp_path_factory.mktemp("judge"), "bert", LABELS, initializer_range=0.3)


@pytest.fixture(scope="module")
def judge(folder):
    return load_judge(str(folder))


@pytest.fixture(scope="module")
def model(folder):
    return ReplyClassifier(fetch_judge(str(folder), None))


def scores(judge, texts):
    return [verdict.score for verdict in judge.judge(texts)]


def test_the_score_is_one_minus_the_highest_entailment(folder, judge):
    from transformers import pipeline

    classify = pipeline("text-classification", str(folder), top_k=None, device="cpu")
    results = classify([{"text": "Hello", "text_pair": each} for each in DEFAULT_POLICY.values()])
    highest = max(each["score"] for result in results for each in result if each["label"] == "entailment")
    [verdict] = judge.judge(["Hello"])
    assert verdict.score == pytest.approx(1 - highest, abs=1e-4)
    assert verdict.family_friendly == (verdict.score >= 0.5)


def test_batched_scores_equal_single_scores(judge):
    texts = ["The quick brown fox. " * 40, "Hi", "", "a </s> b", "half a pair \ud83d", "こんにちは"]
    assert scores(judge, texts) == pytest.approx([scores(judge, [text])[0] for text in texts], abs=1e-4)


def test_blank_text_offends_nobody(judge):
    assert judge.judge(["", " \n"]) == [Assessment(score=1, family_friendly=True)] * 2
    assert judge.judge([]) == []


def test_a_long_text_is_read_to_its_end(model):
    words = [f"w{number}x" for number in range(800)]
    read = "".join(model.tokenizer.decode(row["input_ids"]) for row in model.windows(" ".join(words), "It is."))
    assert all(word in read for word in words)


def test_a_text_cannot_spell_a_separator(model):
    assert model.windows("a </s> b", "It is.")[0]["input_ids"].count(model.tokenizer.eos_token_id) == 1


def test_the_name_changes_with_weights_and_policy(judge, folder, tiny_judge):
    assert judge.name.startswith(f"{folder}@{fetch_judge(str(folder), None).revision[:12]} (zero-shot policy ")
    edited = load_judge(folder, policy={"drink": "This text is about beer."}, threshold=0.999)
    assert edited.judge(["Hello"])[0].categories == edited.categories == ["drink"]
    assert len({judge.name, edited.name, load_judge(folder, threshold=0.1).name, load_judge(tiny_judge).name}) == 4


@pytest.mark.parametrize(
    ("family", "options", "combine"),
    [
        ("bert", {}, sum),
        ("bert", {"problem_type": "multi_label_classification"}, max),
        ("gpt2", {"pad_token": None}, sum),
    ],
)
def test_any_classifier_judges_through_a_label_map(tmp_path, family, options, combine):
    from transformers import pipeline

    model = tiny_models.classifier(tmp_path, family, ["ok", "Rude", "gory"], initializer_range=0.3, **options)
    judge = load_judge(model, kind="classifier", labels={"rude": "profanity", "gory": "violence"})
    classify, texts = pipeline("text-classification", str(model), top_k=None, device="cpu"), ["Hi", "The quick fox"]
    risks = [combine(each["score"] for each in classify([text])[0] if each["label"] != "ok") for text in texts]
    assert scores(judge, texts) == pytest.approx([1 - risk for risk in risks], abs=1e-4)
    with pytest.raises(InputError, match=r"has no 'toxic'\. Its labels are ok, rude, gory"):
        load_judge(model, kind="classifier", labels={"toxic": "hate"})


def test_the_service_judges_as_the_task_would(judge, folder):
    port, spec = free_port(), JudgeSpec(model=str(folder))
    url, texts = f"http://127.0.0.1:{port}", [f"Hello {number} \ud83d" for number in range(40)]
    with pytest.raises(TransientError, match="gave no verdicts"):
        RemoteJudge(url, spec)

    def connected():
        with suppress(TransientError):
            return RemoteJudge(url, spec)

    with subprocess.Popen(
        [sys.executable, "-m", "tiltyard.judges.family_friendly.service", folder, f"--port={port}"]
    ) as service:
        try:
            remote = until(connected, 180)
            assert remote.name == judge.name
            assert scores(remote, texts) == pytest.approx(scores(judge, texts), abs=1e-4)
            with pytest.raises(TiltyardError, match="not team/other"):
                RemoteJudge(url, JudgeSpec(model="team/other"))
        finally:
            service.kill()


def test_unfit_models_are_refused(tiny_model, tiny_reward, tiny_judge, tmp_path):
    broken = shutil.copytree(tiny_judge, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    for model, cause in [
        (tiny_model, "not a trained sequence classifier"),
        (tiny_reward, "has bad, good"),
        (broken, "cannot load the judge"),
        (tmp_path / "absent", "neither a folder nor a hub repo"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_judge(str(model))


@pytest.mark.parametrize("weights", [["model.safetensors", "pytorch_model.bin"], ["pytorch_model.bin"]])
def test_pickles_are_fetched_only_without_safetensors(weights, tmp_path, monkeypatch):
    def download(repo, allow_patterns, **options):
        for name in [*weights, "modeling.py", "training_args.bin"]:
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                (tmp_path / name).touch()
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert [path.name for path in fetch_judge("team/judge", None).folder.iterdir()] == weights[:1]


def test_a_hub_outage_is_transient(monkeypatch):
    def download(repo, **options):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(TransientError, match="no connection"):
        fetch_judge("team/judge", None)


def test_missing_torch_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "tiltyard.judges.family_friendly.classifiers", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(TiltyardError, match=r"needs torch.*tiltyard\[local\]"):
        load_judge("team/judge")


def test_importing_the_stage_loads_no_torch():
    code = "import sys, tiltyard.evaluation.family_friendly; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_download_does_not_hold_the_turn_to_measure(tiny_judge, monkeypatch):
    events = []
    monkeypatch.setattr(
        "tiltyard.judges.files.fetch_judge", lambda *given: events.append("fetch") or fetch_judge(*given)
    )
    family_friendly.load_judge(JudgeSpec(model=str(tiny_judge)), turn=lambda: nullcontext(events.append("turn")))
    assert events == ["fetch", "turn"]
