import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.replies import read
from tests.support.tool_templates import TOOLS
from tiltyard.modeling.tool_calls import CallReader

TIME = '{"name": "get_time", "arguments": {}}'
BOTH = [("get_time", {}), ("get_weather", {"city": "a"})]
CITY = '{"name": "get_weather", "arguments": {"city": "a"}}'


def reply(vocabulary, text, parallel=True, **sampling):
    ids = [*vocabulary.encode_as_written(text).ids, vocabulary.end_id]
    return read(vocabulary, ids, [vocabulary.end_id], call_reader=CallReader(TOOLS, parallel), **sampling)


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"Sure.\n<tool_call>{TIME}</tool_call>\n<tool_call>\n{CITY}\n</tool_call>", "Sure.", BOTH),
        (f"<tool_call>[{TIME}, {CITY}]</tool_call>", "", BOTH),
        (f"<|python_tag|>{TIME}; {CITY.replace('arguments', 'parameters')}", "", BOTH),
        ('[TOOL_CALLS]get_time{}[TOOL_CALLS]get_weather[CALL_ID]a1[ARGS]{"city": "a"}', "", BOTH),
        (f'<tool_call>{{"type": "function", "function": {TIME}}}', "", BOTH[:1]),
        ('{"name": "get_weather", "arguments": "{\\"city\\": \\"a\\"}"}', "", BOTH[1:]),
        (CITY.replace('"a"', '"</tool_call>"'), "", [("get_weather", {"city": "</tool_call>"})]),
        (f"{TIME}\nIt is noon. <tool_call>{CITY}", "", BOTH[:1]),
        (
            "<tool_call><function=get_weather><parameter=city>\n 12\n\n</parameter>"
            "<parameter=days>3</parameter></function>",
            "",
            [("get_weather", {"city": " 12\n", "days": 3})],
        ),
        *(
            (text, text, [])
            for text in (
                *('{"name": "Ann", "age": 3}', f"For example: {TIME}", '<tool_call>{"name": "rm", "arguments": {}}'),
                *("<tool_call>{oops}</tool_call>", f"<tool_call>{TIME}</tool_call><tool_call>{{oops}}"),
                *(CITY.replace('"a"', "NaN"), "[1] is a note "),
            )
        ),
    ],
)
def test_calls_are_read_and_the_rest_stays_text(vocabulary, written, text, calls):
    found, streamed = reply(vocabulary, written)
    assert (found.text, [call[:2] for call in found.tool_calls]) == (text, calls)
    assert all(text.startswith(sent) for sent, _ in streamed)


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"Let me look.\n<tool_call>\n{TIME}\n</tool_call>\n<tool_response>noon", "Let me look.", BOTH[:1]),
        ("Let me look.\nUser: no", "Let me look.", []),
        ('{"a": 1}\nUser: no', '{"a": 1}', []),
        ("Use <tool_call> tags.\nUser: no", "Use <tool_call> tags.", []),
    ],
)
def test_a_line_break_ends_a_reply_soon_unless_it_leads_to_a_call(vocabulary, written, text, calls):
    found, _ = reply(vocabulary, written + " and on" * 20, stop=("\n",))
    assert (found.text, [call[:2] for call in found.tool_calls]) == (text, calls)
    assert len(vocabulary.decode(found.token_ids)) < len(written)


def test_a_nested_model_in_xml_is_an_object():
    parameters = {"properties": {"to": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]}}}
    reader = CallReader([{"function": {"name": "go", "parameters": parameters}}])
    [call] = reader.calls('<tool_call><function=go><parameter=to>{"x": 1}</parameter></function>', was_cut=False)
    assert call.arguments == {"to": {"x": 1}}


def test_a_reply_may_be_held_to_one_call_and_keeps_the_whole_calls_when_it_is_cut(vocabulary):
    written = f"<tool_call>{TIME}</tool_call><tool_call>{CITY}</tool_call>"
    one, _ = reply(vocabulary, written, parallel=False)
    cut, _ = reply(vocabulary, written, max_tokens=len(one.token_ids) + 30)
    assert [(len(each.tool_calls), each.finish_reason) for each in (one, cut)] == [(1, "stop"), (1, "length")]


PIECES = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<tool", TIME, "{", "[", "]", " ", "\n", "é", "END", "<pad>"]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "<think>", "</think>"]), max_size=8))
def test_what_was_streamed_is_never_taken_back(vocabulary, pieces):
    found, streamed = reply(vocabulary, "".join(pieces), stop=("END",))
    assert all(found.text.startswith(sent) for sent, _ in streamed)
