"""Copies all records between a database and a SQLite file, which is the form that a backup keeps them in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import migration

from tiltyard.errors import InputError, TiltyardError
from tiltyard.records import tables
from tiltyard.records.database import LOCK_SUFFIX, VERSION_TABLE, Database, upgrade

_BATCH = 2_000


@contextmanager
def records_file(path: Path) -> Iterator[Database]:
    database = Database(sa.URL.create("sqlite", database=str(path)).render_as_string())
    try:
        yield database
    finally:
        database.engine.dispose()
        Path(f"{path}{LOCK_SUFFIX}").unlink(missing_ok=True)


def revision_of(db: sa.Connection) -> str | None:
    return migration.MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}).get_current_revision()


def snapshot(source: Database, target: Database) -> str:
    """Fill a new file with the records as they were at one moment, and return their schema revision.

    It holds up no writer, and it does not migrate, so that a newer release can save an older one's records.
    """
    with source.read() as old, target.write() as new:
        old.exec_driver_sql("BEGIN" if source.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if (revision := revision_of(old)) is None:
            raise InputError(f"there are no records in {source.url}")
        upgrade(new, revision)
        _replace_rows(tables_in(new), old, new)
    return revision


def require_empty(db: sa.Connection) -> None:
    if count := db.scalar(sa.select(sa.func.count()).select_from(tables.submissions)):
        raise InputError(f"a restore needs an empty database, and {db.engine.url} has submissions ({count})")


def load(source: Database, target: Database) -> None:
    """All or nothing. Both must be migrated."""
    try:
        with source.read() as old, target.write() as new:
            require_empty(new)
            _replace_rows(tables.metadata.sorted_tables, old, new)
            if not target.is_sqlite:
                _advance_sequences(new)
    except (sa.exc.DataError, sa.exc.IntegrityError) as error:
        raise TiltyardError(f"{target.url} refused the records: {error.orig}") from None


def tables_in(db: sa.Connection) -> list[sa.Table]:
    """Read from the file, since the source may be of an older revision or hold Airflow's tables too."""
    found = sa.MetaData()

    @sa.event.listens_for(found, "column_reflect")
    def for_either_database(inspector: sa.Inspector, table: sa.Table, column: Any) -> None:
        if isinstance(column["type"], sa.DateTime):
            column["type"] = tables.UtcTime()
        elif isinstance(column["type"], sa.JSON):
            column["type"] = sa.JSON(none_as_null=True)

    found.reflect(db)
    return [table for table in found.sorted_tables if table.name != VERSION_TABLE]


def _replace_rows(parents_first: list[sa.Table], old: sa.Connection, new: sa.Connection) -> None:
    # Even a new database has a row: its own installation id.
    for table in reversed(parents_first):
        new.execute(table.delete())
    for table in parents_first:
        for rows in old.execute(table.select().execution_options(yield_per=_BATCH)).mappings().partitions():
            new.execute(table.insert(), [dict(row) for row in rows])


def _advance_sequences(db: sa.Connection) -> None:
    """Rows that bring their own ids leave PostgreSQL's counters behind, and the next insert would collide."""
    for table in tables.metadata.sorted_tables:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            db.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(column), 0) + 1, False)))
