"""Generate a fixture with a released version: `python -m tests.upgrade.generate NAME VENV`. See README.md."""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import orjson

from sandbox.services.kafka import Kafka
from sandbox.services.postgres import Postgres
from sandbox.services.redis import Redis
from tests.upgrade import archive
from tests.upgrade.installation import Servers, create_installation
from tests.upgrade.scenario import upgrade_fixture
from tests.upgrade.supplier import serve_supplier

# After this long, the release no longer reports the stopped consumer as alive.
CONSUMER_EXPIRY_SECONDS = 10


def populate_fixture(fixture_directory, executable, home, servers):
    with serve_supplier() as supplier, create_installation(executable, home, servers) as installation:
        supplier.first_failing_page = 3
        installation.run_command("migrate")
        subprocess.run(
            [executable.with_name("python"), "-B", fixture_directory / "populate", f"http://{supplier.address}"],
            env=installation.environment | {"REFDESK_LOG_LEVEL": "CRITICAL"},
            cwd=home,
            check=True,
        )
        manifest = orjson.loads((home / "manifest.json").read_bytes())
        archive.write_json(fixture_directory / archive.MANIFEST_FILE, manifest)
        archive.save_fixture(installation, supplier, fixture_directory)


def record_expected_results(fixture_directory, executable, home, servers):
    with upgrade_fixture(fixture_directory, executable, home, servers) as scenario:
        expected = {"stored": scenario.stored_state, "finished": scenario.finish_work()}
    for path, result in expected["stored"]["admin"].items():
        assert isinstance(result, str) or (result["status"] == 200 and all(result.values())), f"{path}: {result}"
    archive.write_json(fixture_directory / archive.EXPECTED_FILE, expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="The fixture's directory under fixtures/.")
    parser.add_argument("venv", type=Path, help="A virtual environment in which the release is installed.")
    parser.add_argument("--record-only", action="store_true", help="Keep the data, and record the results again.")
    arguments = parser.parse_args()
    fixture_directory = Path(__file__).absolute().with_name("fixtures") / arguments.name
    executable = arguments.venv.absolute() / "bin" / "refdesk"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        services = (
            Postgres(directory / "postgres", disposable=True),
            Redis(directory / "redis"),
            Kafka(directory / "kafka"),
        )
        servers = Servers(*(stack.enter_context(service).address for service in services))
        if not arguments.record_only:
            populate_fixture(fixture_directory, executable, directory / "populated", servers)
            time.sleep(CONSUMER_EXPIRY_SECONDS)
        record_expected_results(fixture_directory, executable, directory / "restored", servers)


if __name__ == "__main__":
    main()
