"""The body and the answer of a chat request."""

from pydantic import BaseModel, ConfigDict, Field

USER_SENDER = "user"
MAX_TEXT = 100_000
MAX_TURNS = 2_000


class Turn(BaseModel):
    sender: str = Field(max_length=200)
    message: str = Field(max_length=MAX_TEXT)


class ChatRequest(BaseModel):
    memory: str = Field("", max_length=MAX_TEXT)
    prompt: str = Field("", max_length=MAX_TEXT)
    bot_name: str = Field("Bot", max_length=200)
    user_name: str = Field("User", max_length=200)
    chat_history: list[Turn] = Field([], max_length=MAX_TURNS, description="Oldest first.")

    def is_from_user(self, turn: Turn) -> bool:
        if turn.sender == self.bot_name != USER_SENDER:
            return False
        return turn.sender.strip().casefold() in (USER_SENDER, self.user_name.strip().casefold())


class ChatAnswer(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model_input: str
    model_output: str
    reward_input: str
    model_name: str
    reward: float | None = Field(None, description="The score of the chosen candidate.")
