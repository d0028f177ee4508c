import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.engine import Sampling
from tiltyard.server.stops import Stops

END = 1


def run(vocabulary, generated, **sampling):
    """The reply of a model that would write `generated`, and what it wrote before it was stopped."""
    stops = Stops(Sampling(max_tokens=99, **sampling), vocabulary, {END})
    ids = vocabulary.encode(generated).ids[1:]
    length = next((length for length in range(1, len(ids)) if stops.reached(ids[:length])), len(ids))
    return stops.reply(ids[:length]), vocabulary.decode(ids[:length])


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
    assert Stops(Sampling(max_tokens=1), vocabulary, set()).reply([1]) == " Hello"


def test_only_a_character_that_was_cut_is_dropped(vocabulary):
    stops, ids = Stops(Sampling(max_tokens=99), vocabulary, {END}), vocabulary.encode("🦊🦊").ids[1:]
    assert [stops.reply(ids[:length]) for length in range(1, 9)] == [""] * 3 + ["🦊"] * 4 + ["🦊🦊"]
    assert stops.reply([*ids[:4], ids[-1]]) == "🦊\ufffd", "a stray byte is the model's own mistake"
