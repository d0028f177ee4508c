import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard.errors import InputError
from tiltyard.modeling.prompt import PromptBuilder
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.templates import PRESETS, Formatter

START = 0
BY_MESSAGE = Formatter(truncate_by_message=True)
NO_MEMORY = "Bot's Persona: \n####\n"


def turns(messages):
    return [Turn(sender="Bot" if number % 2 else "user", message=text) for number, text in enumerate(messages)]


def numbered(count):
    return turns(f"turn {number} of the quick brown fox" for number in range(count))


@pytest.fixture(scope="session")
def build(vocabulary):
    def build(formatter=PRESETS["default"], window=256, **chat):
        return PromptBuilder(formatter, vocabulary, window).build(ChatRequest(**chat).conversation())

    return build


def test_parts_are_joined_in_order_and_values_stay_text(build):
    history = [
        Turn(sender="user", message="{memory}"),
        Turn(sender="Ann", message="Hi"),
        Turn(sender="Jo", message="?"),
    ]
    built = build(memory="{0.__class__}", prompt="P", bot_name="Ann", user_name="Jo", chat_history=history)
    assert built.text == "Ann's Persona: {0.__class__}\n####\nP\n<START>\nJo: {memory}\nAnn: Hi\nJo: ?\nAnn:"


@pytest.mark.parametrize("memory_template", ["{memory}", "<s>{memory}", "<s><s>{memory}"])
@pytest.mark.parametrize("count", [1, 200])
def test_exactly_one_start_token(build, memory_template, count):
    ids = build(Formatter(memory_template=memory_template), memory="Hello", chat_history=numbered(count)).ids
    assert ids[0] == START and ids.count(START) == 1


def test_the_start_token_outlives_the_prompt_that_wrote_it(build):
    ids = build(Formatter(memory_template="", prompt_template="<s>{prompt}"), prompt="fox " * 900).ids
    assert (ids[0], ids.count(START), len(ids)) == (START, 1, 256)


def test_a_long_persona_and_200_turns_keep_the_persona_and_the_cue(build, vocabulary):
    built = build(window=1024, memory="Begins. " + "~" * 5000 + " Ends.", prompt="Scene.", chat_history=numbered(200))
    assert len(built.ids) == 1024
    assert built.text.startswith("Bot's Persona: Begins. ~")
    assert built.text.endswith("Bot: turn 199 of the quick brown fox\nBot:")
    assert "Ends." not in built.text and "Scene." not in built.text
    assert len(vocabulary.encode(built.text[: built.text.rindex("~") + 1]).ids) == 512


@pytest.mark.parametrize("formatter", [Formatter(), BY_MESSAGE])
def test_the_prompt_loses_its_start_before_any_turn_goes(build, formatter):
    built = build(formatter, prompt="First. " + "~" * 5000 + " Last.", chat_history=numbered(2))
    assert len(built.ids) == 256
    assert "First." not in built.text and "~ Last.\n<START>\nUser: turn 0" in built.text


def test_truncate_by_message_keeps_as_many_whole_turns_as_fit(build, vocabulary):
    history = numbered(60)
    lines = [f"{'User' if turn.sender == 'user' else 'Bot'}: {turn.message}\n" for turn in history]
    choices = [NO_MEMORY + "".join(lines[first:]) + "Bot:" for first in range(60)]
    for window in range(256, 300):
        expected = next(text for text in choices if len(vocabulary.encode(text).ids) <= window)
        assert build(BY_MESSAGE, window, chat_history=history).text == expected


def test_a_newest_turn_longer_than_the_window_keeps_its_end(build):
    built = build(BY_MESSAGE, chat_history=turns(["old", "~" * 5000 + " the question"]))
    assert len(built.ids) == 256 and built.text.endswith("~ the question\nBot:")


def test_the_memory_gives_way_to_a_long_response_template(build):
    built = build(Formatter(response_template="~" * 200), memory="fox " * 900, chat_history=numbered(9))
    assert len(built.ids) <= 256 and built.text.endswith("~" * 200)
    with pytest.raises(InputError, match="response_template alone"):
        build(Formatter(response_template="~" * 300))


def test_2000_long_turns_are_not_all_encoded(build, vocabulary, monkeypatch):
    lengths, encode = [], vocabulary.encode
    monkeypatch.setattr(vocabulary, "encode", lambda text: lengths.append(len(text)) or encode(text))
    long = "the lazy dog " * 7000
    assert len(build(window=1024, memory=long, prompt=long, chat_history=turns([long] * 2000)).ids) == 1024
    assert sum(lengths) < len(long)


def texts(pieces):
    return st.builds(str.__mul__, st.lists(st.sampled_from(pieces), max_size=8).map("".join), st.integers(1, 40))


ASCII = [" ", "\n", "the", " quick", "Hello", ":", "o"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    parts=st.lists(texts([*ASCII, "é", "🦊", "語", "<s>", "<|im_end|>"]), min_size=2, max_size=8),
    preset=st.sampled_from(list(PRESETS.values())),
    by_message=st.booleans(),
)
def test_the_ids_spell_the_text_and_never_exceed_the_window(build, vocabulary, parts, preset, by_message):
    formatter = preset.model_copy(update={"truncate_by_message": by_message})
    built = build(formatter, memory=parts[0], prompt=parts[1], chat_history=turns(parts[2:]))
    assert len(built.ids) <= 256
    canonical = vocabulary.encode(built.text).ids
    assert len(canonical) <= 256 and vocabulary.decode(built.ids) == vocabulary.decode(canonical)
    assert built.text.endswith("Bot:")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(parts=st.lists(texts(ASCII), min_size=1, max_size=8))
def test_cutting_mid_turn_fills_the_window(build, parts):
    chat = {"memory": parts[0], "chat_history": numbered(30) + turns(parts[1:])}
    assert len(build(**chat).ids) == 256
