import asyncio
import json
import shutil
import threading

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import tiny_models
from tiltyard.server.engine import Sampling
from tiltyard.server.engines.transformers.engine import TransformersEngine
from tiltyard.server.engines.transformers.shared_kv import ROOM_STEP
from tiltyard.server.spec import Tuning

PROMPT = [0, *range(40, 60)]
# Family, config, and whether the candidates share the prompt's cache. Windows are shorter than the prompt.
MODELS = {
    "llama": ("llama", {}, True),
    "qwen2": ("qwen2", {}, True),
    "qwen3": ("qwen3", {}, True),
    "mistral": ("mistral", {"sliding_window": None}, True),
    "gpt2": ("gpt2", {}, True),
    "gpt2-layer-scaled": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, True),
    "gemma": ("gemma", {}, True),
    "phi": ("phi", {}, True),
    "mixtral": ("mixtral", {"num_local_experts": 4}, True),
    "qwen3_moe": ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}, True),
    "phi3": ("phi3", {}, False),
    "mistral-sliding": ("mistral", {"sliding_window": 8}, False),
    "qwen2-sliding": ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, False),
    "gemma2": ("gemma2", {"sliding_window": 8, "attn_logit_softcapping": 0.5}, False),
    "mamba": ("mamba", {}, False),
}


def generate(engine, prompt, sampling):
    return asyncio.run(engine.generate(prompt, sampling))


@pytest.fixture(scope="module", params=MODELS)
def engine_and_stock(request, tmp_path_factory, vocabulary):
    family, config, shares_kv = MODELS[request.param]
    # With the usual small weights attention is nearly uniform, and a wrong position would go unseen.
    folder = tiny_models.causal(tmp_path_factory.mktemp(family), family, initializer_range=0.2, **config)
    engine = TransformersEngine(folder, vocabulary)
    assert engine.shares_kv == shares_kv
    return engine, AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


@pytest.fixture(scope="module")
def engine(tiny_model, vocabulary):
    return TransformersEngine(tiny_model, vocabulary)


@torch.inference_mode()
def test_logits_equal_stock_while_candidates_leave(engine_and_stock):
    engine, stock = engine_and_stock
    prompts = [PROMPT, [0, 70, 71], [*PROMPT[:18], 90, 91, 92]]  # the last begins as the first does
    caches, rows = [], [[list(prompt) for _ in range(3)] for prompt in prompts]
    for prompt in prompts:
        cache, logits, known = engine.decoder.prefill(prompt, 12)
        torch.testing.assert_close(logits, stock(torch.tensor([prompt])).logits[:, -1], atol=2e-4, rtol=0)
        caches.append(cache)
    assert (known >= 18) == engine.shares_kv
    for step, running in enumerate([[0, 1, 2], [0, 1, 2], [0, 2], [0, 2], [2]]):
        tokens = [100 + 10 * number + step for number in running]
        for request, actual in zip(
            rows, engine.decoder.step([(cache, running, tokens) for cache in caches]), strict=True
        ):
            for number, token in zip(running, tokens, strict=True):
                request[number].append(token)
            expected = stock(torch.tensor([request[number] for number in running])).logits[:, -1]
            torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("kernels", ["plain", "auto"])
@torch.inference_mode()
def test_a_cache_that_grows_with_its_replies_loses_nothing(tmp_path, vocabulary, kernels):
    folder = tiny_models.causal(tmp_path, initializer_range=0.2)
    engine, stock = (
        TransformersEngine(folder, vocabulary, Tuning(kernels=kernels)),
        AutoModelForCausalLM.from_pretrained(folder),
    )
    for _ in range(2):  # the second reads the prompt from the prefix cache
        for candidate in generate(engine, PROMPT, Sampling(n=3, max_tokens=ROOM_STEP, ignore_eos=True, seed=1)):
            logits = stock(torch.tensor([PROMPT + candidate.token_ids])).logits[0, len(PROMPT) - 1 : -1]
            expected = logits.log_softmax(-1).gather(1, torch.tensor(candidate.token_ids)[:, None]).mean()
            assert candidate.mean_logprob == pytest.approx(expected.item(), abs=5e-3)


def test_greedy_equals_stock_generate(engine_and_stock):
    engine, stock = engine_and_stock
    [candidate] = generate(engine, PROMPT, Sampling(max_tokens=12, temperature=0))
    expected = stock.generate(torch.tensor([PROMPT]), max_new_tokens=12, do_sample=False)
    assert candidate.token_ids == expected[0, len(PROMPT) :].tolist()


@torch.inference_mode()
def test_sampled_candidates_carry_their_own_log_probability(engine_and_stock):
    engine, stock = engine_and_stock
    for candidate in generate(engine, PROMPT, Sampling(n=4, max_tokens=10, stop=("e", "o"), seed=1)):
        logprobs = stock(torch.tensor([PROMPT + candidate.token_ids])).logits[0, len(PROMPT) - 1 : -1].log_softmax(-1)
        expected = logprobs.gather(1, torch.tensor(candidate.token_ids)[:, None]).mean()
        assert candidate.mean_logprob == pytest.approx(expected.item(), abs=1e-3)


def test_no_token_is_computed_twice_or_after_its_candidate_stops(tiny_model, vocabulary):
    engine = TransformersEngine(tiny_model, vocabulary)
    tokens, logits = [], []
    with (
        engine.model.model.embed_tokens.register_forward_hook(lambda _, __, out: tokens.append(out.shape[:2].numel())),
        engine.model.lm_head.register_forward_hook(lambda _, __, out: logits.append(out.shape[:2].numel())),
    ):
        candidates = generate(engine, PROMPT, Sampling(n=32, max_tokens=6, stop=("e", "o"), seed=0))
    assert {candidate.finish_reason for candidate in candidates} == {"stop", "length"}
    steps = sum(len(candidate.token_ids) - 1 for candidate in candidates)
    assert (sum(tokens), sum(logits)) == (len(PROMPT) + steps, 1 + steps)


def test_requests_decode_together_and_a_greedy_reply_ignores_its_batch_mates(tiny_model, vocabulary):
    engine = TransformersEngine(tiny_model, vocabulary, tuning=Tuning(kernels="plain", prefix_cache_mb=0))
    greedy, widths, all_sent = Sampling(max_tokens=40, temperature=0, ignore_eos=True), [], threading.Event()
    alone = generate(engine, PROMPT, greedy)[0].token_ids
    engine.model.lm_head.register_forward_hook(lambda _, __, out: widths.append(out.shape[1]))

    async def together():
        mates = [([0, 9] * size, Sampling(n=size, max_tokens=5 * size, ignore_eos=True)) for size in (2, 5)]
        held = asyncio.ensure_future(engine.run(lambda: all_sent.wait(60)))
        answers = asyncio.gather(*(engine.generate(*request) for request in [mates[0], (PROMPT, greedy), mates[1]]))
        await asyncio.sleep(0)
        all_sent.set()
        await held
        return await answers

    assert asyncio.run(together())[1][0].token_ids == alone
    assert widths[3:] == [8] * 9 + [6] * 15 + [1] * 15


def test_the_prefix_cache_keeps_to_its_budget_and_drops_the_oldest(tiny_model, vocabulary):
    engine, brief = TransformersEngine(tiny_model, vocabulary, tuning=Tuning(prefix_cache_mb=1)), Sampling(max_tokens=1)
    for token in (10, 11, 12):  # each holds 0.41 MB
        generate(engine, [token] * 800, brief)
    for token, reused in ((12, 800), (11, 1600), (10, 1600)):
        generate(engine, [token] * 800 + [5], brief)
        assert engine.reused_tokens == reused and engine.decoder.prefixes.nbytes <= 1e6


def with_generation_config(folder, copy, **config):
    shutil.copytree(folder, copy)
    (copy / "generation_config.json").write_text(json.dumps(config))
    return copy


def test_the_repos_generation_defaults_do_not_leak_in(engine, tiny_model, vocabulary, tmp_path):
    defaults = {"do_sample": True, "top_k": 1, "temperature": 0.1, "repetition_penalty": 5.0, "max_new_tokens": 2}
    opinionated = TransformersEngine(with_generation_config(tiny_model, tmp_path / "m", **defaults), vocabulary)
    sampling = Sampling(n=4, max_tokens=8, seed=3)
    ours, theirs = ([each.token_ids for each in generate(one, PROMPT, sampling)] for one in (engine, opinionated))
    assert ours == theirs


def test_the_repos_end_tokens_count(engine, tiny_model, vocabulary, tmp_path):
    greedy = Sampling(max_tokens=8, temperature=0)
    first = generate(engine, PROMPT, greedy)[0].token_ids[0]
    ending = TransformersEngine(with_generation_config(tiny_model, tmp_path / "m", eos_token_id=[1, first]), vocabulary)
    [stopped] = generate(ending, PROMPT, greedy)
    assert (stopped.text, stopped.token_ids, stopped.finish_reason) == ("", [first], "stop")
    assert len(generate(ending, PROMPT, Sampling(max_tokens=8, temperature=0, ignore_eos=True))[0].token_ids) == 8
