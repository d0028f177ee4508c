import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support import tiny_models
from tiltyard.errors import TiltyardError
from tiltyard.modeling.classifier import Classifier
from tiltyard.modeling.padding import Padder

TEXTS = ["Hello", "The quick brown fox jumps over the lazy dog.", "fine</s>", "a</s>b<pad>", "Hello", ""]


@pytest.mark.parametrize("pad_token", ["<pad>", "</s>", None])
@pytest.mark.parametrize(("family", "labels"), [("gpt2", ["bad", "good"]), ("llama", ["score"]), ("bert", ["score"])])
def test_batched_scores_equal_stock_single_scores(tmp_path, family, labels, pad_token):
    folder = tiny_models.classifier(tmp_path, family, labels, pad_token, initializer_range=0.2)
    stock, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    expected = [stock(torch.tensor([tokenizer.encode(text)])).logits[0, len(labels) - 1].item() for text in TEXTS]
    classifier = Classifier(folder)
    assert classifier.score(TEXTS) == pytest.approx(expected, abs=1e-4)
    assert [classifier.score([text])[0] for text in TEXTS] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "positions", "window"), [("gpt2", 1024, 256), ("llama", 300, 300), ("bert", 64, 64), ("roberta", 64, 61)]
)
def test_the_last_tokens_of_the_window_are_read(tmp_path, family, positions, window):
    folder = tiny_models.classifier(tmp_path, family, max_position_embeddings=positions, initializer_range=0.2)
    classifier = Classifier(folder)
    assert classifier.window == window
    end = "~" * (window - 2)  # a token each, which leaves room for the start token and one more
    first, same_end, other_end = classifier.score(["fox " * 500 + "#" + end, "#" + end, "%" + end])
    assert first == pytest.approx(same_end, abs=1e-6)
    assert first != pytest.approx(other_end, abs=1e-6)


def test_a_written_start_token_is_not_doubled(tiny_reward):
    written, added = Classifier(tiny_reward).score(["<s>Hello", "Hello"])
    assert written == pytest.approx(added, abs=1e-6)


def test_other_models_are_refused(tiny_judge, tiny_model):
    with pytest.raises(TiltyardError, match="one or two logits, and this one has 3"):
        Classifier(tiny_judge)
    with pytest.raises(TiltyardError, match=r"score\.weight"):
        Classifier(tiny_model)


def test_no_pass_is_larger_than_the_one_that_was_reserved(tiny_reward, monkeypatch):
    classifier = Classifier(tiny_reward)
    texts = [f"The quick brown fox {number}" for number in range(9)]
    whole = classifier.score(texts)
    passes = []
    pad = Padder.batch

    def noting_its_size(padder, rows):
        passes.append((batch := pad(padder, rows))["input_ids"].numel())
        return batch

    monkeypatch.setattr(Padder, "batch", noting_its_size)
    classifier.reserve(texts=2, tokens=16)
    assert classifier.score(texts) == pytest.approx(whole, abs=1e-5)
    assert len(passes) > 2 and max(passes) == passes[0]
