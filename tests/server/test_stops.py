import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.replies import read
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.engine import Sampling
from tiltyard.server.stops import Stops

END = 1


def run(vocabulary, generated, **sampling):
    """The reply of a model that would write `generated`, and what it wrote before it was stopped."""
    candidate, _ = read(vocabulary, vocabulary.encode(generated).ids[1:], {END}, **sampling)
    return candidate.text, vocabulary.decode(candidate.token_ids)


def test_a_special_token_stops_by_its_id(vocabulary):
    assert Stops(Sampling(max_tokens=1, stop=("<|im_end|>", "fox")), vocabulary, {END}).token_ids == {END, 4}
    assert run(vocabulary, "Hello<|im_end|> there", stop=("<|im_end|>",)) == ("Hello", "Hello<|im_end|>")


def test_a_stop_word_of_several_tokens(vocabulary):
    assert len(vocabulary.encode("You:").ids[1:]) > 1
    assert run(vocabulary, "Hello You: fine", stop=("You:",)) == ("Hello ", "Hello You:")


@pytest.mark.parametrize(
    ("generated", "stop", "reply"),
    [
        ("Hello You: fine", (":", "You:"), "Hello "),
        ("Hello there", ("ell",), "H"),
        ("a🦊b", ("🦊",), "a"),
        ("Hi<|im_start|>user", ("<|im_start|>user",), "Hi"),
        ("Hi<|im_start|> there", (), "Hi there"),
        ("Hi</s> there", (), "Hi"),
    ],
)
def test_the_reply_ends_at_the_earliest_stop(vocabulary, generated, stop, reply):
    assert run(vocabulary, generated, stop=stop)[0] == reply


def test_ignore_eos_leaves_the_stop_words(vocabulary):
    assert run(vocabulary, "Hi</s> there\nfox", stop=("\n",), ignore_eos=True)[0] == "Hi there"


def test_a_sentencepiece_reply_keeps_its_leading_space():
    backend = Tokenizer(models.WordLevel({"▁a": 0, "▁Hello": 1}, unk_token="▁a"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=backend))
    assert vocabulary.decode([1]) == "Hello"
    assert read(vocabulary, [1])[0].text == " Hello"


def test_only_a_character_that_was_cut_is_dropped(vocabulary):
    ids = vocabulary.encode("🦊🦊").ids[1:]
    assert [read(vocabulary, ids[:length])[0].text for length in range(1, 9)] == [""] * 3 + ["🦊"] * 4 + ["🦊🦊"]
    assert read(vocabulary, [*ids[:4], ids[-1]])[0].text == "🦊\ufffd", "a stray byte is the model's own mistake"
