"""The engine that runs `vllm serve` beside the server. Nothing here imports vLLM."""
