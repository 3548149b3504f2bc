"""Apicurio Registry, through its implementation of Confluent's API. It keeps its schemas in memory."""

import tarfile
from pathlib import Path

import httpx

from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, Service
from sandbox.services.kafka import JAVA_OPTIONS

REGISTRY_POM = Path(__file__).with_name("apicurio-pom.xml")


class SchemaRegistry(Service):
    environment_variable = "REFDESK_SCHEMA_REGISTRY_URL"

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/apis/ccompat/v6"

    def _spawn(self) -> ChildProcess:
        [archive_path] = downloads.install_maven_jars(REGISTRY_POM).glob("*.tar.gz")
        with tarfile.open(archive_path) as archive:
            archive.extractall(self.directory)
        [runner] = self.directory.rglob("*-runner.jar")
        options = [f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={self.port}"]
        command = [str(downloads.find_java()), *JAVA_OPTIONS, *options, "-jar", str(runner)]
        return ChildProcess(command, log=self.log, cwd=self.directory)

    def _is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.address}/subjects", trust_env=False).is_success
        except httpx.TransportError:
            return False
