"""Saving an installation's database, files and topics as a fixture, and restoring them."""

import re
import subprocess
import tarfile
from compression import zstd
from contextlib import contextmanager
from pathlib import Path

import orjson
import psycopg

from tests.upgrade import topics

DATABASE_FILE = "database.sql.zst"
STORAGE_FILE = "files.tar.zst"
TOPICS_FILE = "topics.json.zst"
MANIFEST_FILE = "manifest.json.zst"
EXPECTED_FILE = "expected.json.zst"
COMPRESSION_LEVEL = 19


def read_json(path):
    return orjson.loads(zstd.decompress(path.read_bytes()))


def write_json(path, content):
    path.write_bytes(zstd.compress(orjson.dumps(content, option=orjson.OPT_INDENT_2), COMPRESSION_LEVEL))


def save_fixture(installation, supplier, fixture_directory):
    saved_topics = topics.dump_topics(installation.servers.kafka_address)
    write_json(fixture_directory / TOPICS_FILE, saved_topics)
    sql = _dump_database(installation.database_url)
    for placeholder, value in _get_placeholders(installation, supplier, saved_topics).items():
        sql = sql.replace(value, placeholder)
    for value in ("127.0.0.1", str(installation.home.parent), str(installation.executable.parent)):
        assert value not in sql, f"The dump contains {value!r}, which is particular to this machine."
    (fixture_directory / DATABASE_FILE).write_bytes(zstd.compress(sql.encode(), COMPRESSION_LEVEL))
    with tarfile.open(fixture_directory / STORAGE_FILE, "w:zst", level=COMPRESSION_LEVEL) as archive:
        archive.add(installation.home / "files", "files", filter=_remove_owner)


@contextmanager
def restore_fixture(installation, supplier, fixture_directory):
    """Restore the fixture into `installation`. Its topics are deleted on exit, as other tests share the broker."""
    saved_topics = read_json(fixture_directory / TOPICS_FILE)
    topics.restore_topics(installation.servers.kafka_address, saved_topics)
    try:
        sql = zstd.decompress((fixture_directory / DATABASE_FILE).read_bytes()).decode()
        for placeholder, value in _get_placeholders(installation, supplier, saved_topics).items():
            sql = sql.replace(placeholder, value)
        with psycopg.connect(installation.database_url) as connection:
            connection.execute(sql)
        with tarfile.open(fixture_directory / STORAGE_FILE) as archive:
            archive.extractall(installation.home, filter="data")
        yield
    finally:
        installation.stop_processes()
        topics.delete_topics(installation.servers.kafka_address, saved_topics)


def _get_placeholders(installation, supplier, topic_names):
    """The stored values that differ between runs. With the new topic ids, the stored consumer offsets stay valid."""
    topic_ids = topics.get_topic_ids(installation.servers.kafka_address, topic_names)
    placeholders = {f"<topic id of {name}>": topic_id for name, topic_id in topic_ids.items()}
    return placeholders | {"<supplier address>": supplier.address}


def _dump_database(url):
    """Return plain SQL, without COPY or psql meta-commands, so that any driver can execute it."""
    with psycopg.connect(url) as connection:
        (bin_directory,) = connection.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    command = [Path(bin_directory, "pg_dump"), "--no-owner", "--no-privileges", "--rows-per-insert=100", url]
    return re.sub(r"(?m)^\\(un)?restrict .*\n", "", subprocess.check_output(command, encoding="utf-8"))


def _remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
