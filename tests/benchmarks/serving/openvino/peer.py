"""OpenVINO GenAI as the serving benchmark's peer: `peer.py MODEL`, in the venv `install` makes.

Prints `ready`, then answers each line {"prompts": [[id, ...], ...], "n": 8, "max_tokens": 64}
on stdin with a line {"tokens": how many were generated}.
"""

import json
import os
import sys
from contextlib import contextmanager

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


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: peer.py MODEL")
    with stdout_on_stderr():
        pipeline = load(sys.argv[1])
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps({"tokens": generate(pipeline, **json.loads(line))}), flush=True)


if __name__ == "__main__":
    main()
