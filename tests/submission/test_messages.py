import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tiltyard.server.http.openai_bodies import ServerChatBody
from tiltyard.submission.chat import ChatRequest, Turn, read_conversation
from tiltyard.submission.messages import MAX_TEXT, Conversation, Message
from tiltyard.submission.templates import PRESETS, Formatter, render_turn, render_whole

NAMES = st.sampled_from(["user", "User", "bot", "Bot", "system", " System", "human", "Ann", ""])
TEXTS = st.sampled_from(["", "Hi", "Ann: {memory}"])
TURNS = st.builds(Turn, sender=NAMES, message=TEXTS, name=st.sampled_from([None, "Jo"]))
CHATS = st.builds(
    ChatRequest, memory=TEXTS, prompt=TEXTS, bot_name=NAMES, user_name=NAMES, chat_history=st.lists(TURNS, max_size=4)
)
CALLS = [{"id": "1", "type": "function", "function": {"name": "météo", "arguments": "{}"}}]
WITH_A_TOOL = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "content": "No.", "tool_call_id": "1"},
]


@given(CHATS)
def test_chaiverses_body_comes_back_from_a_conversation_as_it_was(chat):
    assert ChatRequest.of(chat.conversation()) == chat


@given(CHATS, st.sampled_from(sorted(PRESETS)))
def test_a_server_reads_a_conversations_fields_as_that_conversation(chat, preset):
    conversation = chat.conversation()
    read = ServerChatBody.model_validate_json(json.dumps(conversation.request_fields())).conversation()
    assert [message.role for message in read.messages] == list(map(chat.role_of, chat.chat_history))
    assert render_whole(PRESETS[preset], read) == render_whole(PRESETS[preset], chat)


def test_tool_calls_stay_data_until_a_prompt_is_rendered():
    conversation = read_conversation({"messages": WITH_A_TOOL})
    assert (conversation.memory, conversation.request_fields()["messages"]) == ("Be brief.", WITH_A_TOOL[1:])
    calls = json.dumps(CALLS, ensure_ascii=False)
    assert render_whole(Formatter(), conversation).endswith(f"User: Rain?\nBot: {calls}\nSystem: No.\nBot:")


@given(NAMES, NAMES)
def test_messages_give_the_same_prompt_by_every_door(bot_name, user_name):
    body = {"messages": WITH_A_TOOL, "prompt": "P", "bot_name": bot_name, "user_name": user_name}
    chats = [ChatRequest(**body).conversation(), read_conversation(body), ServerChatBody(**body).conversation()]
    assert len({(chat.key, render_whole(Formatter(), chat)) for chat in chats}) == 1


def test_tool_calls_are_held_to_the_length_of_a_text():
    with pytest.raises(ValidationError, match="tool calls have more than"):
        Message(role="assistant", tool_calls=[{"arguments": "x" * MAX_TEXT}])


def test_keys_are_those_that_judged_battles_stored():
    history = [{"sender": "Ann", "message": "Ça va?"}, {"sender": "user", "message": "Hi"}]
    assert ChatRequest(memory="M", prompt="P", chat_history=history).conversation().key == "6eba79ddd41a"
    assert Conversation.of([Message(**message) for message in WITH_A_TOOL]).key == "5ff16d7283e3"


def test_a_turn_of_chaiverses_body_is_rendered_by_its_sender():
    chat = ChatRequest(user_name="Ann")
    assert render_turn(Formatter(), chat, Turn(sender="ann", message="Hi")) == "Ann: Hi\n"
