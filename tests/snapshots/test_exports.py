import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import orjson
import pytest
from django.core.management import CommandError

from sandbox.processes import REFDESK
from snapshots import serialize
from snapshots.datasets.orders.simulator import OrderSimulator
from tests.snapshots.helpers import read_files, run_snapshot_command

DEFAULT_INVENTORY = Path(__file__).with_name("default_inventory")


def start_without_services(*arguments, **environment):
    command = [*REFDESK, "snapshot", *map(str, arguments)]
    home = {"PATH": os.environ["PATH"], "REFDESK_HOME": os.devnull + ".absent"}
    return subprocess.Popen(
        command, env=home | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def read_inventory(directory):
    return orjson.loads((directory / "inventory.json").read_bytes())


def edit_inventory_entry(directory, index, **changes):
    inventory = read_inventory(directory)
    inventory["snapshots"][index] |= changes
    (directory / "inventory.json").write_bytes(orjson.dumps(inventory))


def test_the_default_config_still_has_the_committed_hashes():
    verified = run_snapshot_command(
        "--verify", "--allow-missing", "--out", DEFAULT_INVENTORY, "--seed", 1, "--orders-per-day", 250
    )
    assert [(item["day"], item["outcome"]) for item in verified] == [(day, "reproduced") for day in range(14)]


def test_two_processes_in_other_zones_and_hash_seeds_share_a_directory_and_write_the_same_bytes(tmp_path):
    run_snapshot_command("--day", 1, "--days", 9, "--out", tmp_path / "here")
    shared_directory = tmp_path / "there"
    processes = [
        start_without_services(
            "--day", 1, "--days", 5, "--out", shared_directory, TZ="Asia/Kathmandu", PYTHONHASHSEED="1"
        ),
        start_without_services(
            "--day", 6, "--days", 4, "--out", shared_directory, TZ="America/Adak", PYTHONHASHSEED="2", LC_ALL="C"
        ),
    ]
    outputs = [process.communicate()[0] for process in processes]

    assert [process.returncode for process in processes] == [0, 0], outputs
    assert read_files(shared_directory) == read_files(tmp_path / "here")


def test_the_inventory_names_the_config_and_the_hash_of_each_file(tmp_path):
    (reported,) = run_snapshot_command("--day", "2026-06-04", "--seed", 7, "--orders-per-day", 20, "--out", tmp_path)
    content = (tmp_path / "orders-2026-06-03.jsonl").read_bytes()
    config = {"dataset": "orders", "generator": 1, "start_date": "2026-06-01", "time_zone": "UTC"}

    assert read_inventory(tmp_path) == {
        "world": config | {"seed": 7, "orders_per_day": 20},
        "snapshots": [{"day": 2, "date": "2026-06-03", "sha256": hashlib.sha256(content).hexdigest()}],
    }
    assert reported["rows"] == len(content.splitlines())
    assert reported["size"] == len(content)


def test_eight_days_in_one_run_equal_eight_runs_and_simulate_each_day_once(tmp_path, monkeypatch):
    simulated_days, simulate_day = [], OrderSimulator.simulate_day
    monkeypatch.setattr(
        OrderSimulator, "simulate_day", lambda self, day: simulated_days.append(day) or simulate_day(self, day)
    )

    run_snapshot_command("--day", 9, "--days", 8, "--out", tmp_path / "together")
    assert simulated_days == list(range(2, 16))
    for day in reversed(range(9, 17)):
        run_snapshot_command("--day", day, "--out", tmp_path / "singly")

    assert len(read_files(tmp_path / "together")) == 8 + 1
    assert read_files(tmp_path / "together") == read_files(tmp_path / "singly")


def test_the_run_of_a_day_sends_the_day_before_and_that_of_day_zero_nothing(tmp_path):
    assert run_snapshot_command("--day", 0, "--out", tmp_path) == []
    assert read_files(tmp_path) == {}
    assert [item["day"] for item in run_snapshot_command("--day", 0, "--days", 3, "--out", tmp_path)] == [0, 1]
    assert [item["date"] for item in run_snapshot_command("--day", 5, "--out", tmp_path)] == ["2026-06-05"]


def test_a_snapshot_that_differs_from_its_inventory_entry_is_not_written(tmp_path):
    run_snapshot_command("--day", 1, "--out", tmp_path)
    (tmp_path / "orders-2026-06-01.jsonl").unlink()
    edit_inventory_entry(tmp_path, 0, sha256="0" * 64)
    before = read_files(tmp_path)

    for arguments in (["--day", 1, "--days", 2], ["--verify"]):
        with pytest.raises(CommandError, match=r"2026-06-01 hashes to .* but the inventory says 000"):
            run_snapshot_command(*arguments, "--out", tmp_path)
    assert read_files(tmp_path) == before


def test_verifying_notices_an_altered_file(tmp_path):
    run_snapshot_command("--day", 1, "--days", 2, "--out", tmp_path)
    (tmp_path / "orders-2026-06-02.jsonl").write_bytes(b"")

    with pytest.raises(CommandError, match=r"1 of 2 snapshots differ.*02\.jsonl has been altered"):
        run_snapshot_command("--verify", "--out", tmp_path)
    assert [item["day"] for item in run_snapshot_command("--verify", "--day", 1, "--out", tmp_path)] == [0]


def test_a_run_that_fails_leaves_the_old_file_unchanged(tmp_path, monkeypatch):
    run_snapshot_command("--day", 3, "--out", tmp_path)
    before, join_lines, calls = read_files(tmp_path), serialize.join_lines, []

    def fail_on_second_call(rows, date):
        if calls:
            raise OSError(28, "No space left on device")
        calls.append(date)
        return join_lines(rows, date)

    monkeypatch.setattr(serialize, "join_lines", fail_on_second_call)
    with pytest.raises(CommandError, match="No space left"):
        run_snapshot_command("--day", 3, "--out", tmp_path)
    assert read_files(tmp_path) == before


def test_a_directory_keeps_to_one_config(tmp_path):
    shutil.copytree(DEFAULT_INVENTORY, tmp_path, dirs_exist_ok=True)
    with pytest.raises(CommandError, match=r"holds snapshots of .*seed 1.*this run is of .*seed 2"):
        run_snapshot_command("--day", 20, "--seed", 2, "--out", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"snapshots"', b"snapshots", "not a snapshot inventory"),
        (b'"UTC"', b'"Mars"', "not a snapshot inventory"),
        (b'"day": 3', b'"day": 30', "day 30 is 2026-06-04"),
        (b'"generator": 1', b'"generator": 0', "come from generator 0"),
    ],
)
def test_a_damaged_or_foreign_inventory_is_refused(tmp_path, old, new, cause):
    (tmp_path / "inventory.json").write_bytes((DEFAULT_INVENTORY / "inventory.json").read_bytes().replace(old, new))
    with pytest.raises(CommandError, match=cause):
        run_snapshot_command("--verify", "--out", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--day -1", "Day -1 is negative"),
        ("--day 2026-05-30", "Day -2 is negative.*2026-06-01"),
        ("--day tomorrow", "not a day"),
        ("--day 9999999", "too far ahead"),
        ("--day 1 --days 0", "number of days"),
        ("--day 1 --seed -1", "The seed"),
        ("--day 1 --orders-per-day 0", "from 1 to 5,000,000"),
        ("--day 1 --orders-per-day 5000001", "from 1 to 5,000,000"),
        ("--day 1 --dataset handbook --seed 3", "only to orders"),
        ("--day 1 --allow-missing", "requires --verify"),
        ("--days 3", "Give --day"),
        ("--verify", "There is no .*inventory.json"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(tmp_path, arguments, cause):
    with pytest.raises(CommandError, match=cause):
        run_snapshot_command(*arguments.split(), "--out", tmp_path)
    assert read_files(tmp_path) == {}


@pytest.mark.parametrize("name", ["REFDESK_SNAPSHOT_TIME_ZONE", "REFDESK_SNAPSHOT_START_DATE"])
def test_a_bad_setting_is_named(tmp_path, settings, name):
    setattr(settings, name, "soon")
    with pytest.raises(CommandError, match=name):
        run_snapshot_command("--day", 1, "--out", tmp_path)
