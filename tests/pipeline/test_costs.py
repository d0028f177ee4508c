"""What submissions, aliases and keys cost. The chats go through the real router, to stand-in servers."""

import asyncio

import pytest
from pytest import approx

from tests.gateway.conftest import server  # noqa: F401
from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess, live_at, move_alias, new_key
from tests.support.pools import A100, L4, on_pools
from tests.support.provider import HOSTED, whole
from tests.support.results import measured
from tests.support.scaling_history import clock, observe  # noqa: F401
from tests.support.scores import score
from tiltyard.errors import InputError
from tiltyard.pipeline.deployments.chat import chat, chat_for_user
from tiltyard.pipeline.overview.costs import costs, submission_cost
from tiltyard.records import deployments, submissions, tables
from tiltyard.settings import load_settings
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.cost import figure
from tiltyard.submission.provider import TokenPrices

# ruff: noqa: F811

HELLO = ChatRequest(memory="Hello").conversation()
A_REPLY = 7 * 100 + 3 * 1000  # at the provider, with `price_tokens`


def price_tokens(yard):
    prices = {"chat-1": TokenPrices(input=100e6, output=1000e6)}
    yard.configure(providers={"acme": yard.platform.settings.providers["acme"].model_copy(update={"prices": prices})})


@pytest.fixture
def pools(yard, monkeypatch):
    on_pools(yard, monkeypatch).configure(gpu_pools={"l4": L4.model_copy(update={"price_per_hour": 2}), "a100": A100})


def cost_of(yard, submission_id, until):
    with yard.platform.db.read() as db:
        return submission_cost(db, yard.platform.settings, submissions.get(db, submission_id), until)


def spent(yard, payer, names, until):
    """Each one's chats and price."""
    with yard.platform.db.read() as db:
        found = costs(db, yard.platform.settings, payer, names, until)
    return [(found[name].chats, approx(found[name].total.price)) for name in names]


def served_at(yard, url):
    name = yard.live().submission_id
    with yard.platform.db.write() as db:
        deployments.change(db, submissions.get(db, name).deployment_id, endpoint=url)
    return name


def test_keys_aliases_and_blends_pay_for_the_models_that_answered_them(yard, pools, server, provider, clock):
    a, b = (served_at(yard, f"{server.url}/{name}") for name in "ab")
    both = yard.live(submission_type="reward_blend", submissions=[a, b], dedicated=False).submission_id
    hosted = yard.live(**HOSTED, dedicated=False).submission_id
    either = yard.live(submission_type="blend", submissions=[b, hosted], dedicated=False).submission_id
    for name in (hosted, a):
        move_alias(yard, "promote", name)
    price_tokens(yard)
    new_key(yard, "unused")
    other = {"Authorization": f"Bearer {new_key(yard, 'other')}"}
    with GatewayProcess(yard.platform, new_key(yard)) as gateway:
        assert [gateway.answerer("production") for _ in range(2)] == [a, a]
        server.faults["a"] = [500] * 10
        assert gateway.answerer("production") == hosted
        server.faults.clear()
        gateway.client.headers.update(other)
        gateway.answerer(both)
        asked_before = server.asked["b"]
        for _ in range(8):
            gateway.answerer(either)
        gateway.stop()
    by_b = server.asked["b"] - asked_before
    asyncio.run(chat_for_user(yard.platform, "production", HELLO))
    chat(yard.platform, hosted, HELLO)  # as a score does

    end, a_chat, b_chat = clock(6), 12 / 4, 12 / (1 + by_b)
    mixed = by_b * b_chat + (8 - by_b) * A_REPLY
    assert spent(yard, "submission_id", [a, b, hosted], end) == [
        *((4, 12), (1 + by_b, 12), (9 - by_b, (10 - by_b) * A_REPLY))
    ]
    assert spent(yard, "blend_id", [both, either], end) == [(1, a_chat + b_chat), (8, mixed)]
    assert spent(yard, "alias", ["production"], end) == [(4, 3 * a_chat + A_REPLY)]
    assert spent(yard, "key_name", ["app", "other", "unused"], end) == [
        *((3, 2 * a_chat + A_REPLY), (9, a_chat + b_chat + mixed), (0, 0))
    ]
    blended = cost_of(yard, both, end)
    assert blended.per_1000_chats.gpu_hours == approx(1000 * (a_chat + b_chat) / 2)
    assert cost_of(yard, a, clock(24 * 31)).chats == 0


@on_sqlite
def test_a_battle_is_one_chat_of_its_key_and_one_of_each_side(yard, server, provider, clock):
    own = live_at(yard, f"{server.url}/a")
    score(yard, hosted := yard.live(**HOSTED))
    with GatewayProcess(yard.platform, new_key(yard)) as gateway:
        gateway.answerer("arena")
        gateway.stop()
    with yard.platform.db.read() as db:
        [cost] = costs(db, yard.platform.settings, "key_name", ["app"], clock(2)).values()
    assert (cost.chats, cost.total.server_hours, cost.total.prompt_tokens) == (1, 2, 7)
    assert [cost_of(yard, name, clock(2)).chats for name in (own, hosted.submission_id)] == [1, 1]

    price_tokens(yard)
    assert spent(yard, "key_name", ["app"], clock(2)) == [(1, None)]  # the tokens alone must not pass for the whole
    provider.next_answers.append(whole(content="Hello", usage=None))
    chat(yard.platform, hosted.submission_id, HELLO)
    assert str(cost_of(yard, hosted.submission_id, clock(2)).total) == "at least 3,700.00 for 7 tokens in and 3 out"


def test_variants_split_the_hours_and_an_idle_deployment_costs_nothing(yard, pools, clock):
    first = yard.live(dedicated=False)
    clock(1)
    second = yard.live(dedicated=False)
    observe(yard, first, replicas=3)
    clock(3)
    observe(yard, first, "idle", replicas=0)
    names = [first.submission_id, second.submission_id]
    assert spent(yard, "submission_id", names, clock(100)) == [(0, 2 * (1 + 3)), (0, 2 * 3)]
    later = cost_of(yard, first.submission_id, clock(24 * 31 + 3))
    assert (str(later.total), later.total.price, later.per_1000_chats) == ("nothing", 0, None)
    assert (later.cause, (later.until - later.since).days) == ("it had no chats in this period", 29)


@on_sqlite
def test_hours_from_before_the_chats_were_counted_are_left_out(yard, pools, clock):
    name = yard.live().submission_id
    with yard.platform.db.write() as db:
        db.execute(tables.installation.update().values(metered_since=clock(5)))
    assert ((cost := cost_of(yard, name, clock(7))).since, cost.total.gpu_hours) == (clock(5), 2)


@on_sqlite
def test_a_pool_without_a_price_shows_hours(yard, pools, clock):
    priced, unpriced = (yard.live(gpu_pool=pool).submission_id for pool in ("l4", "a100"))
    assert cost_of(yard, priced, clock(0)).profiled_cause
    with yard.platform.db.write() as db:
        for name in (priced, unpriced):
            submissions.save(db, measured(submissions.get(db, name), throughput_3p7s=1 / 3.6, gpu_counts={"GPU": 2}))
    costly, unknown = (cost_of(yard, name, clock(3)) for name in (priced, unpriced))
    assert [str(costly.total), str(unknown.total)] == ["6.00 for 3.00 GPU-hours", "3.00 GPU-hours"]
    assert (unknown.total.price, unknown.total.why_unpriced) == (None, "the pool a100 has no price_per_hour")
    assert (costly.per_1000_profiled_chats.price, unknown.per_1000_profiled_chats.gpu_hours) == approx((4, 2))


@on_sqlite
def test_on_one_machine_a_server_pays_for_its_share_of_the_memory(yard, clock):
    record = yard.live().record()
    assert str(cost_of(yard, record.submission_id, clock(10)).total) == "10.00 server-hours"
    with yard.platform.db.write() as db:
        megabytes = deployments.get(db, record.deployment_id).placement.amount
        submissions.save(db, measured(record, throughput_3p7s=1 / 3.6))
    yard.configure(machine_price_per_hour=3)
    cost = cost_of(yard, record.submission_id, clock(10))
    assert (cost.total.price, cost.per_1000_profiled_chats.price) == approx((10 * 3 * megabytes / 20_000, 3))


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        ("{input = 1}", "output: is required"),
        ("{input = -1, output = 1}", "input: should be at least 0"),
        ("3", "should"),
    ],
)
def test_a_bad_price_is_refused(tmp_path, monkeypatch, prices, cause):
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))
    text = f'[providers.acme]\nbase_url = "https://acme.example/v1"\nprices."chat-4.1" = {prices}\n'
    (tmp_path / "tiltyard.toml").write_text(text)
    with pytest.raises(InputError, match=f"prices.chat-4.1.*{cause}"):
        load_settings()


def test_a_small_cost_is_not_shown_as_none():
    assert [*map(figure, (0, 0.0000123, 0.5, 1234.567))] == ["0.00", "0.0000123", "0.500", "1,234.57"]
