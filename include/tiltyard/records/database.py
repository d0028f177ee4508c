"""Connections and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.records.tables import installation

# Not Alembic's default, which is also Airflow's: the two may share a database.
VERSION_TABLE = "tiltyard_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_WRITER_LOCK = 0x7117_7A2D
_LOCK_WAIT_SECONDS = 60


class Database:
    def __init__(self, url: str) -> None:
        try:
            self.url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise InputError("database_url is not a URL such as postgresql://USER:PASSWORD@HOST/NAME") from None
        backend = self.url.get_backend_name()
        self.is_sqlite = backend == "sqlite"
        if self.is_sqlite:
            options = {"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None}
        elif backend in ("postgresql", "postgres"):
            self.url, options = self.url.set(drivername="postgresql+psycopg"), {"connect_timeout": 10}
        else:
            raise InputError(f"database_url must name SQLite or PostgreSQL, not {backend}")
        self.engine = sa.create_engine(self.url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.OperationalError as error:
            raise TransientError(f"the records' database ({self.url}) failed: {error.orig}") from None

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that has the database to itself, so that what it has read is still true when it writes.

        Writes are few and short, so one lock costs little and makes both databases behave alike. Do not log or open
        another transaction inside one.
        """
        with self.read() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_WAIT_SECONDS}s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITER_LOCK)))
            yield connection

    def installation_id(self) -> str:
        with self.read() as connection:
            return connection.execute(sa.select(installation.c.id)).scalar_one()

    def is_migrated(self) -> bool:
        # Alembic is slow to import, and tasks never need it.
        from alembic import migration, script

        with self.read() as connection:
            context = migration.MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            return context.get_current_revision() == script.ScriptDirectory(_MIGRATIONS).get_current_head()

    def migrate(self) -> None:
        if self.is_sqlite:
            Path(self.url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        if self.is_migrated():
            return
        with self.write() as connection:
            upgrade(connection, "head")


def upgrade(connection: sa.Connection, revision: str) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "tiltyard.records:migrations")
    try:
        command.upgrade(settings, revision)
    except util.CommandError as error:
        raise TiltyardError(f"the records come from a newer Tiltyard; upgrade this one ({error})") from None


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA cache_size = -32000")  # in KiB; the default of 2 MB is less than one leaderboard reads
