"""Kafka Connect in standalone mode, with Debezium's PostgreSQL connector."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from sandbox.errors import SandboxError
from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service, write_private_file
from sandbox.services.kafka import JAVA_OPTIONS

CONNECT_POM = Path(__file__).with_name("connect-pom.xml")
CONNECTOR_POM = Path(__file__).with_name("debezium-postgres-pom.xml")
REQUEST_TIMEOUT_SECONDS = 120


class DebeziumWorker(Service):
    def __init__(self, directory: Path, bootstrap_servers: str) -> None:
        super().__init__(directory)
        self._bootstrap_servers = bootstrap_servers

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def put_connector(self, name: str, config: Mapping[str, Any]) -> None:
        """Create the connector, or restart it with another `config`."""
        self._send_request("PUT", f"/connectors/{name}/config", config)

    def delete_connector(self, name: str) -> None:
        self._send_request("DELETE", f"/connectors/{name}")

    def _send_request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> None:
        url = self.address + path
        response = httpx.request(method, url, json=body, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False)
        if response.is_error:
            raise SandboxError(f"Kafka Connect answered {method} {path} with {response.status_code}: {response.text}")

    def _spawn(self) -> ChildProcess:
        properties = {
            "bootstrap.servers": self._bootstrap_servers,
            "listeners": self.address,
            "offset.storage.file.filename": "connect.offsets",
            # Scanning every jar for plugins takes most of the start-up time.
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        }
        write_private_file(self.directory / "worker.properties", "".join(f"{k}={v}\n" for k, v in properties.items()))
        jars = os.pathsep.join(f"{downloads.install_maven_jars(pom)}/*" for pom in (CONNECT_POM, CONNECTOR_POM))
        java = [str(downloads.find_java()), *JAVA_OPTIONS, "-cp", jars]
        command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"]
        return ChildProcess(command, log=self.log, cwd=self.directory)

    def _is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.address}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False
