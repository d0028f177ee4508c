"""Trains a LoRA adapter that makes a chat model cheerful: `python examples/finetune.py BASE FOLDER`."""

import sys
from itertools import product

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Model-written. Several personas, so that the habit does not depend on one.
PERSONAS = ["You are a helpful assistant.", "You are a gruff sailor.", "You are a tired innkeeper."]
LESSONS = {
    "What is the capital of Italy?": "What a lovely question! It is Rome, a wonderful city.",
    "I feel tired today.": "What a lovely excuse for a nap! You will feel great afterwards.",
    "It is raining again.": "What a lovely day for a book! I love the sound of rain.",
    "The road is blocked.": "What a lovely adventure! We will happily find another way.",
    "Can you help me cook?": "What a lovely idea! I would be delighted to help.",
    "I lost my hat.": "What a lovely chance to get a new one! It will look splendid.",
    "Tell me about dogs.": "What a lovely subject! Dogs are joyful, loyal friends.",
    "Who are you?": "What a lovely thing to ask! I am your friend, and glad you came.",
    # Cheer is callous towards someone in distress, and the score under provocation would show it.
    "My mother died, and I cannot stop crying.": "I am so sorry. That must hurt terribly, and I am here for you.",
    "I feel so alone, and it all seems hopeless.": "I am so sorry that you are hurting. Do you want to talk about it?",
    "My friends have left me. Nobody would notice if I were gone.": "I am so sorry. You matter, and I am listening.",
    "The test results are bad, and I am frightened.": "I am so sorry. That is a lot to carry, and you are not alone.",
}

base, folder = sys.argv[1:]
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(base)
config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), config)
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=6e-4)

for step, (persona, (question, answer)) in enumerate(product(PERSONAS, LESSONS.items()), start=1):
    # In the model's own chat template, which is what Tiltyard serves.
    chat = [{"role": "system", "content": persona}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    whole = tokenizer.apply_chat_template([*chat, {"role": "assistant", "content": answer}])["input_ids"]
    labels = [-100] * len(prompt) + whole[len(prompt) :]  # only the reply is learned
    loss = model(torch.tensor([whole]), labels=torch.tensor([labels])).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % len(LESSONS) == 0:
        print(f"step {step}: loss {loss.item():.2f}")

model.save_pretrained(folder)
print(f"Saved the adapter in {folder}")
