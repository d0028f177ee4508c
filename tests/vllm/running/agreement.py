"""A running server beside our own engine on the same artifact."""

from statistics import fmean

import torch

from tests.support.replies import read
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.quantizer.chat_text import FIDELITY
from tiltyard.server.engines.transformers.engine import TransformersEngine

PLACES = 48


@torch.inference_mode()
def compare_choices(client, artifact):
    """How often the server's next token is our engine's, and the most that ours prefers its own by, in nats.

    vLLM computes in bfloat16, and rounds activations under w8a8 and fp8, so near ties may fall either way.
    """
    vocabulary = Vocabulary(tokenizer := load_tokenizer(artifact))
    engine = TransformersEngine(artifact, vocabulary)
    texts = [read(vocabulary, [token])[0].text for token in range(engine.vocabulary_size)]
    gaps = []
    for place, row in zip(range(PLACES), FIDELITY.rows(tokenizer, None) * PLACES, strict=False):
        prompt = row[: 8 + 5 * place]
        logits = engine.decoder.prefill(prompt, 1)[1].flatten()
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "ignore_eos": True}
        chosen = client.post("/v1/completions", json=body).raise_for_status().json()["choices"][0]["text"]
        gaps.append(float(logits.max() - max(logits[token] for token, text in enumerate(texts) if text == chosen)))
    return fmean(gap == 0 for gap in gaps), max(gaps)
