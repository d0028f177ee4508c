"""The role that the manual creates, on a real PostgreSQL that Tiltyard shares with Airflow."""

import re
import subprocess
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from tests.support.gateways import GatewayProcess, live_at, move_alias, new_key
from tests.support.quick_server import QuickServer
from tests.support.services import PostgresServer, program
from tests.support.waiting import until
from tiltyard.admin.doctor import examine
from tiltyard.errors import InputError
from tiltyard.records import aliases, gateway_role, tables

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)

PAGE = Path(__file__).parents[2] / "docs" / "kubernetes.md"


@pytest.fixture
def role(settings):
    return settings.gateway_database_role


@pytest.fixture
def gateway_url(yard, database_url, role):
    """What the manual's own commands put in the gateway's Secret."""
    owner = PostgresServer(database_url)
    owner.execute("CREATE TABLE connection (password text)")
    [commands] = re.findall(
        r"```sh\n(.*?secret generic tiltyard-gateway[^\n]*)", PAGE.read_text().split("\n3. ")[1], re.S
    )
    stand_ins = f'psql() {{ {program("psql")} -Xq "$@"; }}; kubectl() {{ echo "${{*: -1}}"; }}'
    script = f"set -e; DATABASE={database_url}; {stand_ins}\n{commands}"
    secret = subprocess.check_output(["bash", "-c", script], text=True, timeout=60)
    yield secret.strip().removeprefix("--from-literal=TILTYARD_DATABASE_URL=")
    owner.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_the_gateway_does_all_its_work_and_can_do_no_more(yard, role, gateway_url):
    def stored(table):
        with yard.platform.db.read() as db:
            return db.scalar(sa.select(sa.func.count()).select_from(table))

    def canary():
        with yard.platform.db.read() as db:
            return aliases.find(db)["production"].canary

    gateway_role.grant(yard.platform.db, role)
    with QuickServer().running() as server:
        for name, share in (("a", None), ("b", 0.5)):
            move_alias(yard, "promote", live_at(yard, f"{server.url}/{name}", model_name=name), share=share)
        with GatewayProcess(yard.platform, new_key(yard), database_url=gateway_url) as gateway:
            gateway.feedback(gateway.chat("arena", user="ann"), chosen=0, text="better").raise_for_status()
            reply = gateway.chat("production", user="ann", metadata={"conversation_id": "1"})
            for is_up in (True, False):
                gateway.feedback(reply, thumbs_up=is_up, text="hm").raise_for_status()
            server.lasting_faults["b"] = 500
            for user in range(60):
                gateway.answerer("production", user=str(user))
            until(lambda: stored(tables.completions) >= 62 and canary() is None)

    for statement in ("SELECT * FROM connection", "DELETE FROM claims", "UPDATE deployments SET endpoint = ''"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            PostgresServer(gateway_url).execute(statement)


def test_doctor_says_when_the_role_has_too_little_or_too_much(yard, database_url, role, gateway_url, monkeypatch):
    def finding(name):
        yard.configure(gateway_database_role=name)
        [check] = (check for check in examine(yard.platform) if check.name == "gateway role")
        return check.ok or check.detail

    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: None)
    assert "run `tiltyard setup`" in finding(role)
    gateway_role.grant(yard.platform.db, role)
    assert finding(role) is True
    assert "can read connection" in finding(sa.make_url(database_url).username)
    with pytest.raises(InputError, match="CREATE ROLE"):
        gateway_role.grant(yard.platform.db, "absent")
