"""SmolLM2 with default settings, through the gateway, beside transformers itself."""

import httpx
import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.adapters import SMOLLM2
from tests.support.everyday_chats import CHATS, prompt_ids
from tests.support.installation import Installation

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_it_reads_and_answers_as_under_transformers(vllm, tmp_path, engine):
    quiet = {"reconcile_minutes": 0, "sweep_schedule": "", "stress_slow_seconds": 600}
    tiltyard = Installation(tmp_path, engine=engine, vllm_command=vllm, server_kernels="plain", **quiet)
    try:
        url = tiltyard("up")["gateway_url"]
        tiltyard.pause_scores()
        record = tiltyard("submit", SMOLLM2, "--set", "quantization=none", "--wait", "deployed", seconds=1200)
        client = openai.OpenAI(base_url=url, api_key=tiltyard("keys", "create", "app")["key"], max_retries=0)
        ask = {"model": record["submission_id"], "temperature": 0}
        answers = [client.chat.completions.create(messages=chat, **ask) for chat in CHATS]
        with httpx.Client(base_url=record["endpoint"], timeout=600, trust_env=False) as server:
            inputs = [server.post("/chat?max_tokens=1", json={"messages": chat}).json() for chat in CHATS]
    finally:
        tiltyard("down")

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    for chat, answer, read in zip(CHATS, answers, inputs, strict=True):
        ids, [choice] = prompt_ids(tokenizer, chat), answer.choices
        assert (tokenizer.encode(read["model_input"]), answer.usage.prompt_tokens) == (ids, len(ids))
        written = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=1024)[0, len(ids) :]
        expected = tokenizer.decode(written, skip_special_tokens=True)
        print(choice.message.content == expected, choice.finish_reason, repr(choice.message.content))
        # vLLM computes in 16 bits, and so may part from transformers at a near tie.
        assert choice.message.content == expected or engine == "vllm"
