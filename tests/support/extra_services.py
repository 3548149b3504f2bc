"""Servers on loopback that only a few tests need: PgBouncer, S3, an OpenID Connect provider, and Redis with TLS."""

import os
import secrets
import shutil
import subprocess
import venv
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import orjson
import pytest
from filelock import FileLock

from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, find_free_port, is_port_open

OIDC_PROVIDER_PACKAGES = ("oidc-provider-mock==0.4.8", "authlib==1.9.6")


@contextmanager
def _run_server(command, *, directory, port, **options):
    server = ChildProcess(command, log=directory / "server.log", cwd=directory, **options)
    try:
        server.wait_until(lambda: is_port_open(port))
        yield server
    finally:
        server.reap(timeout=0)


@contextmanager
def run_pgbouncer(directory, database_url):
    """Yield a DATABASE_URL for each pool mode. Consecutive transactions go to different server sessions."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs PgBouncer: `apt-get install pgbouncer`, or `brew install pgbouncer`")
    database, port, modes = urlsplit(database_url), find_free_port(), ("session", "transaction")
    target = f"host={database.hostname} port={database.port} dbname={database.path[1:]}"
    (directory / "users.txt").write_text(f'"{database.username}" "{database.password}"\n')
    (directory / "pgbouncer.ini").write_text(
        "[databases]\n"
        + "".join(f"{mode} = {target} pool_mode={mode}\n" for mode in modes)
        + f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        + "auth_type = scram-sha-256\nauth_file = users.txt\nserver_round_robin = 1\ndefault_pool_size = 40\n"
        + ("user = nobody\n" if os.geteuid() == 0 else "")
    )
    with _run_server([program, "pgbouncer.ini"], directory=directory, port=port):
        yield {mode: f"postgresql://{database.username}:{database.password}@{LOOPBACK}:{port}/{mode}" for mode in modes}


class S3Server:
    """SeaweedFS with one bucket. `environment` points Refdesk at it."""

    BUCKET = "refdesk"

    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.options = {
            "endpoint_url": f"http://{LOOPBACK}:{self.port}",
            "bucket_name": self.BUCKET,
            "region_name": "us-east-1",
            "access_key": "test-access-key",
            "secret_key": secrets.token_hex(16),
        }
        self.environment = self.build_environment()

    def build_environment(self, **options):
        storage = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": self.options | options}
        return {"REFDESK_STORAGE": orjson.dumps(storage).decode(), "AWS_EC2_METADATA_DISABLED": "true"}

    @contextmanager
    def run(self):
        credentials = {"accessKey": self.options["access_key"], "secretKey": self.options["secret_key"]}
        identity = {"name": "refdesk", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
        (self.directory / "s3.json").write_bytes(orjson.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{kind}": find_free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        options = ports | {
            "s3.port": self.port,
            "s3.config": "s3.json",
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "dir": ".",
            "master.volumeSizeLimitMB": 1024,
            "master.telemetry": "false",
            "volume.minFreeSpace": "1GiB",
            "s3.port.iceberg": 0,
        }
        program = downloads.install_conda_package("seaweedfs") / "weed"
        command = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with _run_server(command, directory=self.directory, port=self.port) as server:
            server.wait_until(self._create_bucket)
            yield self

    def _create_bucket(self):
        import boto3  # Slow to import.
        from botocore.exceptions import ClientError

        client = boto3.client(
            "s3",
            endpoint_url=self.options["endpoint_url"],
            region_name=self.options["region_name"],
            aws_access_key_id=self.options["access_key"],
            aws_secret_access_key=self.options["secret_key"],
        )
        with suppress(ClientError):
            return client.create_bucket(Bucket=self.BUCKET)


def _install_oidc_provider():
    """In a virtual environment of its own, because it fails on the Authlib release that Refdesk uses."""
    directory = downloads.get_cache_directory() / "-".join(OIDC_PROVIDER_PACKAGES).replace("==", "-")
    program = directory / "bin" / "oidc-provider-mock"
    with FileLock(f"{directory}.lock"):
        if not program.exists():
            venv.create(directory, clear=True, symlinks=True, with_pip=True)
            subprocess.run([directory / "bin" / "pip", "install", "--quiet", *OIDC_PROVIDER_PACKAGES], check=True)
    return program


@contextmanager
def run_oidc_provider(directory):
    """Yield the issuer URL of oidc-provider-mock."""
    port = find_free_port()
    program = _install_oidc_provider()
    with _run_server(
        [program, f"--host={LOOPBACK}", f"--port={port}", "--require-nonce=true"], directory=directory, port=port
    ):
        yield f"http://{LOOPBACK}:{port}"


@contextmanager
def run_tls_redis(directory, certificate_with_key):
    """Yield the port of a Redis that only speaks TLS."""
    port = find_free_port()
    program = downloads.install_conda_package("redis-server") / "redis-server"
    files = ["--tls-cert-file", certificate_with_key, "--tls-key-file", certificate_with_key]
    options = ["--bind", LOOPBACK, "--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no", "--save", ""]
    with _run_server([program, *options, *files], directory=directory, port=port):
        yield port
