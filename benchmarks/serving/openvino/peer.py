"""OpenVINO GenAI as the serving benchmark's peer: `peer.py MODEL`, in the venv `install` makes.

Prints `ready`, then answers each line {"prompts": [[id, ...], ...], "n": 8, "max_tokens": 64}
on stdin with how many tokens were generated, and each line {"prompt": [id, ...]} with its logits.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from functools import cache

import numpy as np
import openvino
import openvino_genai as genai


@contextmanager
def stdout_on_stderr():
    """Keep the native loader's progress lines out of the replies."""
    replies = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(replies, 1)
        os.close(replies)


def load(model):
    scheduler = genai.SchedulerConfig()
    # Room for four prompts of 1024 tokens and their candidates, so none waits or is preempted.
    scheduler.cache_size = 1  # GB
    scheduler.max_num_batched_tokens = 1024
    scheduler.enable_prefix_caching = False
    threads = {"INFERENCE_NUM_THREADS": os.cpu_count()}
    return genai.ContinuousBatchingPipeline(model, scheduler, "CPU", threads)


def generate(pipeline, prompts, n, max_tokens):
    # A prompt is prefilled once: its n candidates fork from it and share its cache blocks.
    sampling = genai.GenerationConfig(
        do_sample=True,
        temperature=1.0,
        top_k=40,
        num_return_sequences=n,
        max_new_tokens=max_tokens,
        ignore_eos=True,
    )
    inputs = [openvino.Tensor(np.array([ids], dtype=np.int64)) for ids in prompts]
    results = pipeline.generate(inputs, [sampling] * len(inputs))
    return sum(len(candidate) for result in results for candidate in result.m_generation_ids)


@cache
def plain_model(model):
    """The pipeline gives no logits, so they come from the model that it makes of the file, on the same plugin."""
    with tempfile.TemporaryDirectory() as folder, stdout_on_stderr():
        genai.LLMPipeline(shutil.copy(model, folder), "CPU", enable_save_ov_model=True)
        return openvino.Core().compile_model(f"{folder}/openvino_model.xml", "CPU")


def logits(model, prompt):
    ids = np.array([prompt], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(len(prompt))[None]}
    answer = plain_model(model).create_infer_request().infer(inputs | {"beam_idx": np.zeros(1, dtype=np.int32)})
    return answer[0][0, -1].tolist()


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: peer.py MODEL")
    with stdout_on_stderr():
        pipeline = load(sys.argv[1])
    print("ready", flush=True)
    for line in sys.stdin:
        asked = json.loads(line)
        print(
            json.dumps(logits(sys.argv[1], **asked) if "prompt" in asked else generate(pipeline, **asked)), flush=True
        )


if __name__ == "__main__":
    main()
