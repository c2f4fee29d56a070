"""The store's own MLflow database, which may have been damaged or moved since its last use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from raysweep.console import stderr

DATABASE = "mlflow.db"
# MLflow keeps absolute addresses of artifacts, and has no way to change them.
ADDRESSES = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def artifacts_uri(folder: Path) -> str:
    return (folder / "artifacts").as_uri()


def repair(folder: Path) -> None:
    if not (file := folder / DATABASE).exists():
        return
    try:
        with closing(sqlite3.connect(file)) as database, database:
            _follow_move(database, artifacts_uri(folder))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            file.replace(aside := file.with_suffix(".damaged"))
            stderr.print(
                f"{file} is damaged, and is now {aside.name}. "
                "`raysweep ui` fills a new one from the store.",
                style="yellow",
            )
        elif "no such table" not in str(error):  # MLflow makes those
            raise


def _follow_move(database: sqlite3.Connection, here: str) -> None:
    query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
    for (before,) in database.execute(query, ["file:%/artifacts"]).fetchall():
        for table, column in ADDRESSES.items() if before != here else ():
            database.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1) "
                f"WHERE substr({column} || '/', 1, length(:before) + 1) = :before || '/'",
                {"here": here, "before": before},
            )
