"""docker-compose.yml, as Docker Compose itself reads it. No Docker engine is needed."""

import shutil
import subprocess
from pathlib import Path

import orjson
import pytest

from sandbox.services import downloads

SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "REFDESK_SECRET_KEY", "REFDESK_ENCRYPTION_KEYS")


@pytest.mark.services
def test_every_refdesk_container_mounts_the_configuration_directory_read_only(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "docker-compose.yml", tmp_path)
    (tmp_path / ".env").write_text("".join(f"{name}=test\n" for name in SECRETS))
    program = downloads.install_conda_package("docker-compose") / "docker-compose"

    output = subprocess.check_output([program, "config", "--format=json"], cwd=tmp_path, env={"HOME": str(tmp_path)})

    mounts = {
        name: (volume["source"], volume["read_only"])
        for name, service in orjson.loads(output)["services"].items()
        for volume in service.get("volumes", [])
        if volume["target"] == "/etc/refdesk"
    }
    assert mounts.keys() == {"migrate", "web", "consumer", "publisher", "tasks", "jobs", "beat"}
    assert set(mounts.values()) == {(str(tmp_path / "deploy/local"), True)}
