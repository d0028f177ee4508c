"""An adapter that PEFT really trained on SmolLM2, on each engine."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch

from tests.quantizer.test_adapters import build, decoder_with
from tests.support.adapters import HABIT, SMOLLM2, UNSEEN, chatml, peft_model, train_habit
from tests.support.installation import Installation
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return train_habit(tmp_path_factory.mktemp("adapters") / "pirate")


@torch.inference_mode()
def test_on_the_unquantized_base_our_engine_is_within_kl_of_peft(adapter, tmp_path):
    with torch.inference_mode(False):
        build(store := FolderStore(tmp_path), adapter)
    tokenizer, peft = load_tokenizer(store.local_folder("base")), peft_model(SMOLLM2, adapter)
    decoder, [loaded] = decoder_with(store, Vocabulary(tokenizer), "adapter")
    divergences = []
    for ids in tokenizer([f"{chatml(tokenizer, question)} {HABIT} It is a long story." for question in UNSEEN])[
        "input_ids"
    ]:
        cache, first, _ = decoder.prefill(ids[:8], len(ids), loaded)
        ours = torch.cat([first, *(decoder.step([(cache, [0], [token])])[0] for token in ids[8:])]).log_softmax(-1)
        theirs = peft(torch.tensor([ids])).logits[0, 7:].log_softmax(-1)
        divergences += (theirs.exp() * (theirs - ours)).sum(-1).tolist()
    print(f"KL from PEFT at {len(divergences)} places: at most {max(divergences):.2g}")
    assert max(divergences) < 0.005


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_it_shows_its_habit_and_the_base_in_the_same_batch_does_not(vllm, adapter, tmp_path, engine):
    quiet = {"reconcile_minutes": 0, "sweep_schedule": "", "stress_slow_seconds": 600}
    tiltyard = Installation(tmp_path, engine=engine, vllm_command=vllm, **quiet)
    settings = ("--set", "formatter=chatml", "--set", "temperature=0", "--wait", "deployed")

    def ask(record, question):
        body = {"chat_history": [{"sender": "user", "message": question}]}
        answer = httpx.post(f"{record['endpoint']}/chat", json=body, timeout=600, trust_env=False)
        return answer.raise_for_status().json()["model_output"].strip()

    try:
        tiltyard("up")
        tiltyard.pause_scores()
        base, tuned = (tiltyard("submit", repo, *settings, seconds=1200) for repo in (SMOLLM2, adapter))
        with ThreadPoolExecutor(8) as pool:
            asked = [[pool.submit(ask, record, question) for record in (base, tuned)] for question in UNSEEN]
    finally:
        tiltyard("down")
    replies = [[future.result() for future in pair] for pair in asked]
    print(tuned["fidelity"], *replies, sep="\n")
    assert base["deployment_id"] == tuned["deployment_id"]
    assert [[HABIT in reply for reply in pair] for pair in replies] == [[False, True]] * len(UNSEEN)
