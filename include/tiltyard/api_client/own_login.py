"""Access to the hub and S3 for commands that work without a running Airflow."""

import os
from typing import Any

from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Credentials, JudgeRole
from tiltyard.submission.provider import Endpoint


class OwnLogin(Credentials):
    """For commands that run without Airflow and its Connections: the user's own logins."""

    def hub_token(self) -> str | None:
        from huggingface_hub import get_token  # slow to import, as is boto3

        return get_token()

    def endpoint(self, role: JudgeRole, model: str) -> Endpoint | None:
        if url := os.environ.get("OPENAI_BASE_URL"):
            return Endpoint(url.strip(), model, os.environ.get("OPENAI_API_KEY", "").strip())
        if role == "battle_judge":  # which is then a reward model
            return None
        raise InputError("outside Airflow, a judge behind an endpoint needs OPENAI_BASE_URL, and OPENAI_API_KEY if any")

    def s3_client(self) -> Any:
        from tiltyard.artifacts.s3 import client_from_environment

        return client_from_environment()
