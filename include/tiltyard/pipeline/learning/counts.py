"""Counts for more labels than fit in memory."""

import sqlite3


class Counts:
    """SQLite keeps 2 MB of them in memory, and the rest in a temporary file. So a key is a digest, and never a text."""

    def __init__(self) -> None:
        # A streamed answer is made on one thread after another.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE counts (key TEXT PRIMARY KEY, total INTEGER) WITHOUT ROWID")

    def add(self, key: str, amount: int) -> int:
        """Returns the new total."""
        statement = "INSERT INTO counts VALUES (?, ?) ON CONFLICT DO UPDATE SET total = total + ? RETURNING total"
        return int(self._db.execute(statement, (key, amount, amount)).fetchone()[0])

    def close(self) -> None:
        self._db.close()
