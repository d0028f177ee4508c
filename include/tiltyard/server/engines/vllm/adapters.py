"""Loading and unloading a running vLLM's adapters."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import torch
from safetensors.torch import load_file, save_file

from tiltyard.errors import TiltyardError, TransientError, cause_in_words
from tiltyard.modeling.lora import WEIGHTS_FILE
from tiltyard.server.engines.vllm.launch import MODEL_NAME
from tiltyard.server.engines.vllm.wire import read_refusal

LOAD_SECONDS = 300
_ZEROS = "zeros"


class VllmAdapters:
    def __init__(self, connection: dict[str, Any], on_cpu: bool) -> None:
        self._connection, self._on_cpu = connection, on_cpu
        self.base_model = MODEL_NAME  # what a request without an adapter asks for

    def load(self, name: str, folder: Path) -> None:
        if self._on_cpu and self.base_model == MODEL_NAME:
            self._serve_base_through_zeros(folder)
        self._post("load_lora_adapter", lora_name=name, lora_path=str(folder.absolute()))

    def unload(self, name: str) -> None:
        self._post("unload_lora_adapter", lora_name=name)

    def _serve_base_through_zeros(self, adapter: Path) -> None:
        """On a CPU, vLLM gives the adapter in its last slot to the base's requests, and unloading frees no slot."""
        self._zeros = TemporaryDirectory(prefix="tiltyard-zeros-")
        folder = Path(self._zeros.name)
        shutil.copy(adapter / "adapter_config.json", folder)
        tensors = load_file(adapter / WEIGHTS_FILE)
        save_file({name: torch.zeros_like(tensors[name]) for name in sorted(tensors)[:2]}, folder / WEIGHTS_FILE)
        self._post("load_lora_adapter", lora_name=_ZEROS, lora_path=str(folder))
        self.base_model = _ZEROS

    def _post(self, route: str, **body: str) -> None:
        try:
            with httpx.Client(**self._connection, timeout=LOAD_SECONDS) as client:
                response = client.post(f"/v1/{route}", json=body)
        except httpx.HTTPError as error:
            raise TransientError(f"the connection to vLLM failed: {cause_in_words(error)}") from None
        if not response.is_success:
            raise TiltyardError(f"vLLM refused the adapter: {read_refusal(response.content)}")
