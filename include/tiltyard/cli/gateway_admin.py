"""Keys, aliases and erasure, on this machine's records or through a team's API."""

from collections.abc import Iterator
from typing import Any

from tiltyard.cli.console_api import ConsoleApi, model_path
from tiltyard.gateway.engagement import Engagement, engagement
from tiltyard.local.airflow_home import ADMIN
from tiltyard.pipeline import aliases, app_users
from tiltyard.pipeline.aliases import AliasReport
from tiltyard.pipeline.app_users import AppUser
from tiltyard.pipeline.platform import Platform
from tiltyard.records import submissions
from tiltyard.records.gateway import completions, keys
from tiltyard.records.gateway.keys import Key, KeyRequest, NewKey


class LocalGatewayAdmin:
    """It needs no Airflow, so a key can be revoked while that is down."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform

    def create_key(self, request: KeyRequest) -> NewKey:
        with self._platform.db.append() as db:
            return keys.create(db, request, ADMIN)

    def keys(self) -> list[Key]:
        with self._platform.db.read() as db:
            return keys.find(db)

    def revoke_key(self, name: str) -> Key:
        with self._platform.db.append() as db:
            return keys.revoke(db, name)

    def aliases(self) -> list[AliasReport]:
        return aliases.reports(self._platform)

    def engagement(self, name: str) -> Engagement:
        with self._platform.db.read() as db:
            return engagement(db, submissions.named(db, name).submission_id)

    def completions(self, name: str | None) -> Iterator[dict[str, Any]]:
        with self._platform.db.read() as db:
            yield from completions.export(db, name and submissions.named(db, name).submission_id)

    def forget(self, user: AppUser) -> int:
        return app_users.forget(self._platform, user)


class RemoteGatewayAdmin:
    def __init__(self, api: ConsoleApi) -> None:
        self._api = api

    def create_key(self, request: KeyRequest) -> NewKey:
        return NewKey(**self._api.call("POST", "keys", request.model_dump()))

    def keys(self) -> list[Key]:
        return [Key(**key) for key in self._api.call("GET", "keys")]

    def revoke_key(self, name: str) -> Key:
        return Key(**self._api.call("POST", f"keys/{name}/revoke"))

    def aliases(self) -> list[AliasReport]:
        return [AliasReport(**alias) for alias in self._api.call("GET", "aliases")]

    def engagement(self, name: str) -> Engagement:
        return Engagement(**self._api.call("GET", model_path(name, "engagement")))

    def completions(self, name: str | None) -> Iterator[dict[str, Any]]:
        return self._api.json_lines("completions", params={"submission_id": name} if name else {})

    def forget(self, user: AppUser) -> int:
        return self._api.call("POST", "forget", user.model_dump())["forgotten"]


GatewayAdmin = LocalGatewayAdmin | RemoteGatewayAdmin
