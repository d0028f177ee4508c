"""Chat templates that write what each family's does, and refuse what it refuses."""

SPECIAL_TOKENS = [
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "[INST]", "[/INST]"),
    *("<start_of_turn>", "<end_of_turn>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"),
]
_SPLIT_SYSTEM = (
    "{% set has_system = messages[0].role == 'system' %}{% set turns = messages[1:] if has_system else messages %}"
)
_ALTERNATE = (
    "{% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('roles must alternate') }}{% endif %}"
)

TEMPLATES = {
    "llama": (
        "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
        "{% if loop.first and m.role == 'system' %}Year: {{ strftime_now('%Y') }}\n{% endif %}"
        "{{ m.content | trim }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
    ),
    # The system message joins the last turn, and is lost if that is not the user's.
    "mistral": (
        _SPLIT_SYSTEM + "{{ bos_token }}{% for m in turns %}" + _ALTERNATE + "{% if m.role == 'user' %}[INST] "
        "{% if loop.last and has_system %}{{ messages[0].content }}\n\n{% endif %}{{ m.content }}[/INST]"
        "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}"
        "{% else %}{{ raise_exception('unknown role') }}{% endif %}{% endfor %}"
    ),
    "qwen2": (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are helpful.<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>\n"
        "{% if loop.last %}{% break %}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    "gemma2": (
        "{{ bos_token }}{% for m in messages %}"
        "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + _ALTERNATE + "<start_of_turn>"
        "{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content | trim }}<end_of_turn>\n{% endfor %}"
        "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    ),
    # It has no start token, and leaves out a system message without a word.
    "phi3": (
        "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
    ),
}
END_OF_TURN = {
    "llama": "<|eot_id|>",
    "mistral": "</s>",
    "qwen2": "<|im_end|>",
    "gemma2": "<end_of_turn>",
    "phi3": "<|end|>",
}


def chat_model(folder, family):
    from tests.support import tiny_models

    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens(SPECIAL_TOKENS, special_tokens=True)
    tokenizer.chat_template = TEMPLATES[family]
    tiny_models.causal(folder, family, vocab_size=len(tokenizer) + 8)
    tokenizer.save_pretrained(folder)
    return folder


# As Qwen3's: it thinks unless the switch is off, which writes an empty thought.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{{ note }}"
)
THINKING_SCRIPT = ["<think>", "Hmm, STOP", " so.", "</think>", "\n\nOne", " two", " STOP", " three"]
