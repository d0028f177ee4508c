"""Chat templates with a place for tools, which write and refuse what each family's does, and a reply of each."""

_CALLS = "{% for c in m.tool_calls or [] %}{% set f = c.function %}"
_QWEN = (
    "{% set has_system = messages[0].role == 'system' %}{% if has_system or tools %}<|im_start|>system\n"
    "{{ messages[0].content if has_system }}{% if tools %}\n\n<tools>{% for t in tools %}\n{{ t | tojson }}{% endfor %}"
    "\n</tools>{% endif %}<|im_end|>\n{% endif %}{% for m in messages[1 if has_system else 0:] %}"
    "{% if m.role == 'tool' %}<|im_start|>user\n<tool_response>\n{{ m.content }}\n</tool_response>"
    "{% else %}<|im_start|>{{ m.role }}\n{{ m.content }}" + _CALLS + "<tool_call>\nCALL\n</tool_call>{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_MISTRAL = (
    "{{ bos_token }}{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content }}{% elif m.role == 'user' %}{% if tools and m is sameas last %}"
    "[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'tool' %}{% if m.tool_call_id | length != 9 %}{{ raise_exception('ids have 9 characters') }}"
    "{% endif %}[TOOL_RESULTS]{{ m.tool_call_id }}: {{ m.content }}[/TOOL_RESULTS]"
    "{% elif m.tool_calls %}CALL{{ eos_token }}{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
TOOL_TEMPLATES = {
    "qwen": _QWEN.replace("CALL", '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'),
    "qwen3.5": _QWEN.replace(
        "CALL",
        "<function={{ f.name }}>\n{% for key, value in f.arguments | items %}<parameter={{ key }}>\n{{ value }}\n"
        "</parameter>\n{% endfor %}</function>",
    ),
    "llama": (
        "{{ bos_token }}{% if tools %}<|start_header_id|>system<|end_header_id|>\n\n{{ tools | tojson(indent=4) }}"
        "<|eot_id|>{% endif %}{% for m in messages %}<|start_header_id|>{{ 'ipython' if m.role == 'tool' else m.role }}"
        "<|end_header_id|>\n\n{% if m.tool_calls and m.tool_calls[1:] %}{{ raise_exception('one call at once') }}"
        "{% endif %}" + _CALLS + '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}{% else %}'
        "{{ m.content }}{% endfor %}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
    ),
    "mistral": _MISTRAL.replace(
        "%}CALL", "%}[TOOL_CALLS][" + _CALLS + "{{ dict(f, id=c.id) | tojson }}{{ ', ' if not loop.last }}{% endfor %}]"
    ),
    "mistral3": _MISTRAL.replace(
        "%}CALL", "%}" + _CALLS + "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}{% endfor %}"
    ),
}
SPECIAL_TOKENS = [
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|python_tag|>", "[INST]", "[/INST]", "[ARGS]"),
    *("[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
]

_PARAMETERS = {"city": {"type": "string", "maxLength": 12}, "days": {"type": "integer", "minimum": 1, "maximum": 9}}
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The forecast for a city.",
        "parameters": {"type": "object", "properties": _PARAMETERS, "required": ["city", "days"]},
    },
}
TOOLS = [WEATHER, {"type": "function", "function": {"name": "get_time"}}]
ARGUMENTS = {"city": "Zurich", "days": 2}
# Each is a call of get_weather with those arguments, in pieces that a scripted model can recite.
_JSON = ['{"city": "Zur', 'ich", "days": 2}']
RECITED = {
    "qwen": ["<tool_call>", '\n{"name": "get_weather", "arguments": ', *_JSON, "}\n", "</tool_call>"],
    "qwen3.5": [
        *("<tool_call>", "\n<function=get_weather>\n", "<parameter=city>\nZurich\n</parameter>\n"),
        *("<parameter=days>\n2\n</parameter>\n</function>\n", "</tool_call>"),
    ],
    "llama": ['{"na', 'me": "get_weather", "parameters": ', _JSON[0], _JSON[1] + "}"],
    "mistral": ["[TOOL_CALLS]", ' [{"name": "get_weather", "arguments": ', *_JSON, "}]"],
    "mistral3": ["[TOOL_CALLS]", "get_weather", "[ARGS]", *_JSON],
}
