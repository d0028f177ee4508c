import json
import random

from tests.support.provider import chunk
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.router.provider_wire import AnswerReader
from tiltyard.submission.provider import Endpoint

WORDS = ["<think>", "</think>", "[THINK]", "[/THINK]", "</th", " ", "\n\n", "a", "Let me think about that for a while."]


def streamed(text, size):
    reader = AnswerReader(Endpoint(base_url="http://provider.invalid/v1", model="m"))
    pieces = [chunk(content=text[at : at + size]) for at in range(0, len(text), size)]
    events = filter(None, (reader.read(json.dumps(each).encode()) for each in [*pieces, chunk("stop")]))
    deltas = [event["choices"][0]["delta"] for event in events]
    return ["".join(delta.get(part, "") for delta in deltas) for part in ("reasoning_content", "content")]


def test_a_stream_has_the_thoughts_and_the_answer_of_the_whole_text_however_it_is_cut():
    rng, reasoning = random.Random(0), Reasoning(Reasoning.of_model([]).thoughts)
    for _ in range(300):
        text = rng.choice(["<think>", " [THINK]", ""]) + "".join(rng.choices(WORDS, k=rng.randrange(20)))
        whole = reasoning.split(text)
        assert streamed(text, rng.choice([1, 3, 10, 50])) == [whole.thoughts, whole.answer], text


def test_a_long_stream_is_not_read_again_at_each_chunk(monkeypatch):
    lengths, split = [], Reasoning.split
    monkeypatch.setattr(Reasoning, "split", lambda self, text: lengths.append(len(text)) or split(self, text))
    words = " ".join(["word"] * 500)
    assert streamed(f"<think>{words}</think>{words}", 5) == [words, words]
    assert max(lengths) < 100
