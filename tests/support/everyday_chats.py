"""Model-written chats of several kinds, and what transformers itself makes of them."""


def _chat(*texts, system=None):
    turns = [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


_TRIP = [
    *("I am planning a trip.", "Where would you like to go?", "Somewhere warm.", "How about Portugal?"),
    *("Good idea. Which city?", "Lisbon is lovely in spring.", "What should I eat there?", "Try the custard tarts."),
    *("And what should I see?", "The old trams and the castle.", "Sum up our plan."),
]
CHATS = [
    _chat("List three fruits."),
    _chat("Write a Python function that adds two numbers."),
    _chat("Write a two-paragraph email asking my landlord to mend the heating."),
    _chat("Who are you?", system="You are a pirate. Always answer as a pirate would."),
    _chat(*_TRIP),
    _chat("Give me a numbered list of five tips for sleeping well."),
    _chat("What does this print?\n\n```python\nfor i in range(3):\n    print(i * 2)\n```"),
    _chat("Translate into French: the café opens at eight. ☕"),
    _chat("What is 12 + 30?", "42.", "And half of that?", system="Answer briefly."),
    _chat("Explain in three paragraphs why the sky is blue."),
]


def prompt_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
