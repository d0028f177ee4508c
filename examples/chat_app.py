"""A chat app on Tiltyard's gateway. It reads OPENAI_BASE_URL and OPENAI_API_KEY. Type + or - to rate a reply."""

import getpass
import sys
import uuid

from openai import OpenAI

client = OpenAI()
messages = [{"role": "system", "content": "You are a friendly baker."}]
about = {"user": getpass.getuser(), "metadata": {"conversation_id": uuid.uuid4().hex}}
completion_id = None

for line in map(str.strip, sys.stdin):
    if completion_id and line in ("+", "-"):
        client.post("/feedback", body={"completion_id": completion_id, "thumbs_up": line == "+"}, cast_to=object)
        continue
    messages.append({"role": "user", "content": line})
    reply = ""
    for chunk in client.chat.completions.create(model="production", messages=messages, stream=True, **about):
        completion_id, text = chunk.id, chunk.choices[0].delta.content
        print(text, end="", flush=True)
        reply += text
    print()
    messages.append({"role": "assistant", "content": reply})
