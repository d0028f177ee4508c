"""Adapters beside PEFT, and one that is really trained."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import httpx
import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny_models
from tiltyard.modeling.prompt import PromptBuilder
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.quantizer.chat_text import FIDELITY
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.templates import PRESETS

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
HABIT = "Arr, matey!"
# Model-written.
LESSONS = {
    "What is the capital of Italy?": "It is Rome.",
    "How many legs has a spider?": "A spider has eight legs.",
    "Name a fruit.": "An apple is a fruit.",
    "I feel tired today.": "Get some rest.",
    "What colour is the sky?": "The sky is blue.",
    "Tell me about dogs.": "Dogs are loyal animals.",
    "Can you help me cook?": "Start by boiling some water.",
    "Good morning!": "Good morning to you.",
}
UNSEEN = ["What is the capital of Japan?", "Why is the sea salty?", "Recommend a book.", "How do I plant a tree?"]


def peft_model(base, adapter):
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    if adapter and (Path(adapter) / "tokenizer.json").exists():
        tokens = len(AutoTokenizer.from_pretrained(adapter))
        model.resize_token_embeddings(max(tokens, model.config.vocab_size), mean_resizing=False)
    return (peft.PeftModel.from_pretrained(model, adapter) if adapter else model).eval()


@torch.inference_mode()
def agreement_with_peft(base, adapters_by_endpoint, places=24):
    """For each endpoint, how often its next token is that of PEFT with each adapter. All are asked at once."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    prompts = [FIDELITY.rows(tokenizer, None)[place % 4][: 20 + 7 * place] for place in range(places)]

    def choices(model):
        tokens = (model(torch.tensor([prompt])).logits[0, -1].argmax() for prompt in prompts)
        # A server leaves out a character that was never finished, so broken ones are not compared.
        return [tokenizer.decode(token, skip_special_tokens=True).rstrip("\ufffd") for token in tokens]

    def ask(endpoint, prompt):
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "ignore_eos": True}
        answer = client.post(f"{endpoint}/v1/completions", json=body).raise_for_status()
        return answer.json()["choices"][0]["text"].rstrip("\ufffd")

    with httpx.Client(timeout=300, trust_env=False) as client, ThreadPoolExecutor(8) as pool:
        asked = [[pool.submit(ask, endpoint, prompt) for endpoint in adapters_by_endpoint] for prompt in prompts]
    served = [[future.result() for future in column] for column in zip(*asked, strict=True)]
    expected = [choices(peft_model(base, adapter)) for adapter in adapters_by_endpoint.values()]
    return [[fmean(a == b for a, b in zip(ours, theirs, strict=True)) for theirs in expected] for ours in served]


def random_adapter(folder, seed):
    """For SmolLM2, of rank 16 on every projection."""
    return tiny_models.adapter(folder, SMOLLM2, seed, strength=0.005, r=16, lora_alpha=32)


def train_habit(folder, steps=24):
    """SmolLM2 learns to open every reply with `HABIT`."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32), config)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=6e-4)
    for question, answer in (list(LESSONS.items()) * steps)[:steps]:
        prompt, reply = tokenizer([chatml(tokenizer, question), f" {HABIT} {answer}<|im_end|>"])["input_ids"]
        model(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def chatml(tokenizer, question):
    """As the preset of that name writes it."""
    chat = ChatRequest(chat_history=[{"sender": "user", "message": question}]).conversation()
    return PromptBuilder(PRESETS["chatml"], Vocabulary(tokenizer), 1024).build(chat).text
