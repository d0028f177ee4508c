"""The server over real HTTP, with a model that can be held between steps."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import uvicorn

from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the openai client says so of /v1/completions

LONG = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True}


@pytest.fixture
def server(serve):
    app = serve(tuning={"queue": 2, "batch_requests": 2}, generation_params={"max_output_tokens": 30, "best_of": 1}).app
    steps, taken = threading.Semaphore(10**6), []

    def step(*_):
        assert steps.acquire(timeout=60)
        taken.append(None)

    def hold(after=0):
        nonlocal steps
        steps = threading.Semaphore(after)

    app.state.service.engine.model.register_forward_pre_hook(step)
    running = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            client.hold, client.release, client.steps, client.state = (
                hold,
                lambda: steps.release(10**6),
                taken,
                app.state,
            )
            client.openai = openai.OpenAI(
                base_url=f"{url}/v1",
                api_key="unused",
                http_client=openai.DefaultHttpxClient(trust_env=False),
                max_retries=0,
            )
            yield client
        client.release()
        running.should_exit = True
        thread.join(60)


def test_beyond_the_queue_requests_get_429_and_the_rest_are_answered(server):
    server.hold()
    with ThreadPoolExecutor(40) as pool:
        answers = [pool.submit(server.post, "/chat", json={}) for _ in range(40)]
        until(lambda: sum(answer.done() for answer in answers) == 36, 60)
        assert server.get("/v1/models").is_success and "in_flight 4.0" in server.get("/metrics").text
        server.release()
    assert sorted(answer.result().status_code for answer in answers) == [200] * 4 + [429] * 36
    assert {answer.result().headers.get("retry-after") for answer in answers} == {"1", None}


@pytest.mark.parametrize("stream", [False, True])
def test_the_work_stops_when_its_client_leaves(server, stream):
    server.hold(after=3)
    with pytest.raises(httpx.ReadTimeout):
        server.post("/v1/completions", json=LONG | {"stream": stream}, timeout=httpx.Timeout(60, read=1))
    until(lambda: not server.state.service.queue.present, 60)
    server.release()
    assert server.post("/v1/completions", json=LONG | {"max_tokens": 2}).is_success

    def steps_so_far():
        """Counted on the engine's thread, which takes a step between two counts if it has any work."""
        return asyncio.run(server.state.service.engine.run(lambda: len(server.steps)))

    until(lambda: steps_so_far() == steps_so_far(), 60)
    assert len(server.steps) < LONG["max_tokens"]


def test_the_openai_client_gets_the_same_text_streamed_or_whole(server):
    options = {"model": "tiny_v1", "prompt": "Hello", "n": 3, "max_tokens": 80, "seed": 4, "stop": ["e ", "ox"]}
    whole = server.openai.completions.create(**options)
    *chunks, last = server.openai.completions.create(**options, stream=True, stream_options={"include_usage": True})
    pieces = [[chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index] for index in range(3)]
    assert ["".join(piece.text for piece in each) for each in pieces] == [choice.text for choice in whole.choices]
    assert [each[-1].finish_reason for each in pieces] == [choice.finish_reason for choice in whole.choices]
    assert len(chunks) > 20 and last.usage == whole.usage
    assert [model.id for model in server.openai.models.list()] == ["tiny_v1"]


@pytest.mark.parametrize("n", [1, 2])
def test_the_openai_client_streams_a_chat(server, n):
    options = {"model": "tiny_v1", "messages": [{"role": "user", "content": "Hi"}], "seed": 1, "n": n}
    with server.openai.chat.completions.stream(**options) as stream:
        streamed = [
            (choice.message.role, choice.message.content)
            for choice in stream.until_done().current_completion_snapshot.choices
        ]
    assert streamed == [
        ("assistant", choice.message.content) for choice in server.openai.chat.completions.create(**options).choices
    ]


def test_text_arrives_before_the_reply_is_whole(server):
    server.hold(after=30)
    with server.openai.completions.create(model="tiny_v1", prompt="a", max_tokens=500, seed=1, stream=True) as stream:
        assert next(stream).choices[0].text and len(server.steps) <= 30


def test_a_refused_stream_has_its_status(server):
    with pytest.raises(openai.UnprocessableEntityError) as refusal:
        server.openai.completions.create(model="tiny_v1", prompt=[9999], stream=True)
    assert "outside the model's vocabulary" in refusal.value.body
