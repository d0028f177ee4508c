"""How far an engine's next-token distributions lie from those of the source in 32 bits."""

import torch
from transformers import AutoModelForCausalLM

from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.quantizer.chat_text import FIDELITY
from tiltyard.server.engines.transformers.engine import TransformersEngine

LENGTHS = range(24, 120, 12)


class Reference:
    """At eight places in each of the fidelity check's chats."""

    @torch.inference_mode()
    def __init__(self, source):
        rows = [row[: LENGTHS.stop] for row in FIDELITY.rows(load_tokenizer(source), None)]
        logits = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(torch.tensor(rows)).logits
        self._expected = {
            tuple(row[:length]): own[length - 1].log_softmax(-1)
            for row, own in zip(rows, logits, strict=True)
            for length in LENGTHS
        }

    def kl(self, predict):
        """`predict` gives a prompt's logits."""
        found = {prompt: torch.as_tensor(predict(list(prompt))).flatten().log_softmax(-1) for prompt in self._expected}
        return sum(float((own.exp() * (own - found[prompt])).sum()) for prompt, own in self._expected.items()) / len(
            found
        )


def ours(artifact):
    """An engine in this process. It loads when it is first asked, which is after the server has been timed."""
    engines = []

    @torch.inference_mode()
    def predict(prompt):
        engines[:] = engines or [TransformersEngine(artifact, Vocabulary(load_tokenizer(artifact)))]
        return engines[0].decoder.prefill(prompt, 1)[1]

    return predict
