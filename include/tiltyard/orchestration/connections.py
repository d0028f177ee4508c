"""Credentials from Airflow Connections, so that none is ever in a conf or a setting."""

from functools import cached_property
from typing import Any

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from tiltyard.errors import TiltyardError
from tiltyard.pipeline.platform import Credentials, JudgeRole
from tiltyard.submission.provider import Endpoint

HUB_CONNECTION = "tiltyard_huggingface"
S3_CONNECTION = "tiltyard_s3"
KUBERNETES_CONNECTION = "tiltyard_kubernetes"
_CLUSTER_SOURCES = ("in_cluster", "kube_config_path", "kube_config")


class ConnectionCredentials(Credentials):
    """The providers take seconds to import, so each waits until it is needed."""

    def hub_token(self) -> str | None:
        connection = optional_connection(HUB_CONNECTION)
        return (connection and connection.password) or None

    def endpoint(self, role: JudgeRole, model: str) -> Endpoint | None:
        if (connection := optional_connection(f"tiltyard_{role}")) is None:
            return None
        if not (connection.host or "").startswith(("http://", "https://")):
            raise TiltyardError(f"the host of the Connection tiltyard_{role} must be a URL such as https://HOST/v1")
        return Endpoint(str(connection.host).strip(), model, (connection.password or "").strip())

    def s3_client(self) -> Any:
        return self._s3.get_conn()

    def s3_environment(self) -> dict[str, str]:
        config = self._s3.conn_config
        variables = {
            "AWS_ACCESS_KEY_ID": config.aws_access_key_id,
            "AWS_SECRET_ACCESS_KEY": config.aws_secret_access_key,
            "AWS_SESSION_TOKEN": config.aws_session_token,
            "AWS_PROFILE": config.profile_name,
            "AWS_DEFAULT_REGION": config.region_name,
            "AWS_ENDPOINT_URL": config.get_service_endpoint_url("s3"),
        }
        return {name: value for name, value in variables.items() if value}

    def kubernetes_client(self) -> Any:
        from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook

        # Told nothing, the hook would use whichever cluster the user's own kubeconfig points at.
        extra = _required(KUBERNETES_CONNECTION, "kubernetes").extra_dejson
        if sum(bool(extra.get(source)) for source in _CLUSTER_SOURCES) != 1:
            raise TiltyardError(f"the Connection {KUBERNETES_CONNECTION} must set one of {', '.join(_CLUSTER_SOURCES)}")
        return KubernetesHook(conn_id=KUBERNETES_CONNECTION).get_conn()

    @cached_property
    def _s3(self) -> Any:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        _required(S3_CONNECTION, "aws")
        return S3Hook(aws_conn_id=S3_CONNECTION)


def optional_connection(connection_id: str) -> Connection | None:
    try:
        return Connection.get(connection_id)
    except AirflowNotFoundException:
        return None


def _required(connection_id: str, kind: str) -> Connection:
    if (connection := optional_connection(connection_id)) is None:
        raise TiltyardError(f"the Airflow Connection {connection_id}, of type {kind}, does not exist")
    return connection
