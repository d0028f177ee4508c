import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, DebertaV2Config, DebertaV2ForSequenceClassification

from tiltyard.modeling.cpu_kernels import native
from tiltyard.modeling.cpu_kernels.classifier import multiply_in_integers, skip_unread_tokens, skip_unused_distances


def deberta(width=32, **config):
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 2 * width}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
    config = DebertaV2Config(hidden_size=width, pooler_hidden_size=width, **sizes, **relative, **config)
    return DebertaV2ForSequenceClassification(config).eval()


@torch.inference_mode()
def states(model, length):
    ids = torch.randint(1, 100, (3, length), generator=torch.Generator().manual_seed(length))
    return model.deberta(ids).last_hidden_state


@pytest.mark.parametrize(
    "config",
    [
        {"position_buckets": 256, "share_att_key": True},
        {"position_buckets": 16, "max_relative_positions": 20},
        {"max_relative_positions": 8},
    ],
)
def test_skipping_unused_distances_changes_nothing(config):
    model, lengths = deberta(initializer_range=0.3, **config), (200, 1, 2, 9, 40)
    expected = [states(model, length) for length in lengths]
    skip_unused_distances(model)
    for length, each in zip(lengths, expected, strict=True):
        torch.testing.assert_close(states(model, length), each, atol=1e-4, rtol=1e-4)


def bert(**config):
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    return BertForSequenceClassification(BertConfig(hidden_size=32, **sizes, **config)).eval()


@pytest.mark.parametrize("build", [bert, deberta])
@torch.inference_mode()
def test_skipping_unread_tokens_changes_nothing(build):
    model, ids = build(initializer_range=0.3), torch.randint(1, 100, (3, 9))
    expected = model(ids).logits
    skip_unread_tokens(model)
    torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert model.base_model(ids).last_hidden_state.shape == (3, 1, 32)


@pytest.mark.skipif(native.library() is None, reason="no C compiler, or no AVX2")
def test_multiplying_in_integers_changes_little():
    model = deberta(width=64, initializer_range=0.1, position_buckets=256, share_att_key=True)
    expected = states(model, 40)
    multiply_in_integers(model)
    assert not any(isinstance(layer, torch.nn.Linear) for layer in model.deberta.modules())
    assert 0 < (states(model, 40) - expected).norm() < 1e-3 * expected.norm()
