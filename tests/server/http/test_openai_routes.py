import pytest

MESSAGES = [
    {"role": "system", "content": "M"},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
]


def complete(client, **body):
    return client.post("/v1/completions", json={"model": "tiny_v1", "prompt": "Hello there"} | body)


def texts(response):
    return [choice["text"] for choice in response.json()["choices"]]


def test_models(client):
    assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["tiny_v1"]


def test_all_candidates_come_back_with_exact_usage(client):
    answer = complete(client, prompt=[0, 50, 60], n=5, max_tokens=20, ignore_eos=True, stop=None).json()
    assert [(choice["index"], choice["finish_reason"]) for choice in answer["choices"]] == [
        (index, "length") for index in range(5)
    ]
    assert answer["usage"] == {"prompt_tokens": 3, "completion_tokens": 100, "total_tokens": 103}


def test_a_seed_repeats_the_answer_from_text_or_ids(client, vocabulary):
    expected = texts(complete(client, n=3, seed=7))
    assert len(set(expected)) == 3
    for same in ({"prompt": vocabulary.encode("Hello there").ids}, {"prompt": ["<s>Hello there"]}, {"top_k": -1}):
        assert texts(complete(client, n=3, seed=7, **same)) == expected
    assert texts(complete(client, n=3, seed=-8)) != expected
    assert texts(complete(client, n=3)) != texts(complete(client, n=3))


def test_stop_cuts_the_text(client):
    [whole] = texts(complete(client, seed=1, max_tokens=60, ignore_eos=True))
    [cut] = complete(client, seed=1, max_tokens=60, ignore_eos=True, stop="e").json()["choices"]
    assert (cut["text"], cut["finish_reason"]) == (whole[: whole.index("e")], "stop")


@pytest.mark.parametrize("narrow", [{"temperature": 1e-320}, {"top_k": 1}, {"top_p": 1e-320}, {"min_p": 1}])
def test_the_narrowest_settings_are_greedy(client, narrow):
    assert texts(complete(client, n=2, **narrow)) == texts(complete(client, temperature=0)) * 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"top_k": -2}, "top_k"),
        ({"temperature": 0, "n": 2}, "n must be 1 at temperature 0"),
        ({"temperature": "nan"}, "temperature"),
        ({"prompt": [0, 320]}, "token id 320 is outside"),
        ({"prompt": [-1]}, "token id -1 is outside"),
        ({"prompt": [10**30]}, "is outside"),
        ({"prompt": []}, "empty"),
        ({"prompt": ["a"] * 17}, "at most 16"),
        ({"prompt": None}, "prompt: is required"),
        ({"prompt": "fox " * 1_000_000}, "context of 2048"),
        ({"prompt": [5] * 2040, "max_tokens": 9}, "context of 2048"),
        ({"n": 64, "max_tokens": 1000}, "exceed 16384"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"seed": 2**70}, "seed"),
        ({"stop": [""]}, "stop"),
        ({"best_of": 8, "logprobs": 2}, "not supported: best_of, logprobs"),
    ],
)
def test_refusals(client, body, cause):
    response = complete(client, **body)
    assert response.status_code == 422 and cause in response.json()["error"]


def test_chat_completions_serve_the_submission(client, vocabulary):
    prompt = "Bot's Persona: M\n####\n\n<START>\nBot: Hi\nUser: Hello\nBot:"
    answer = client.post("/v1/chat/completions", json={"messages": MESSAGES, "temperature": 0}).json()
    [expected] = texts(complete(client, prompt=prompt, temperature=0, max_tokens=8, stop="\n"))
    assert [choice["message"] for choice in answer["choices"]] == [{"role": "assistant", "content": expected}]
    assert answer["usage"]["prompt_tokens"] == len(vocabulary.encode(prompt).ids)


def test_chat_completions_choose_n_from_best_of(client):
    body = {"messages": MESSAGES, "n": 2, "max_completion_tokens": 3, "stop": [], "ignore_eos": True}
    answer = client.post("/v1/chat/completions", json=body).json()
    assert (len(answer["choices"]), answer["usage"]["completion_tokens"]) == (2, 8 * 3)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"messages": []}, 422, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 422, "only text parts"),
        ({"max_tokens": 2048}, 422, "no room"),
        ({"model": "other"}, 404, "serves 'tiny_v1', not 'other'"),
    ],
)
def test_chat_completion_refusals(client, body, status, cause):
    response = client.post("/v1/chat/completions", json={"messages": MESSAGES} | body)
    assert response.status_code == status and cause in response.json()["error"]


@pytest.mark.parametrize(
    ("fields", "cause"), [({"seed": 2**63 - 1, "n": 2}, "seed may be at most"), ({"top_k": 2**70}, "top_k")]
)
def test_values_that_would_overflow_in_an_engine_are_refused(client, fields, cause):
    answer = client.post("/v1/completions", json={"prompt": "a"} | fields)
    assert answer.status_code == 422 and cause in answer.json()["error"]


def test_a_seed_of_minus_one_is_none(client):
    body = {"prompt": "a", "seed": -1, "ignore_eos": True}
    first, second = (client.post("/v1/completions", json=body).json()["choices"] for _ in range(2))
    assert first != second
