"""Programs from conda-forge and Maven Central, downloaded once into a cache that every clone shares."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from sandbox.errors import DownloadFailed

KAFKA_POM = Path(__file__).with_name("kafka-pom.xml")
MIN_JAVA_VERSION = 17


def get_cache_directory() -> Path:
    if configured_path := os.environ.get("REFDESK_CACHE"):
        return Path(configured_path).absolute()
    # Under root, PostgreSQL runs as another user, who cannot reach into root's home.
    return platformdirs.site_cache_path("refdesk") if os.geteuid() == 0 else platformdirs.user_cache_path("refdesk")


def install_conda_package(spec: str) -> Path:
    """Return the `bin` directory of a cached environment with the conda-forge package `spec`."""
    return (
        _install_once(spec.replace("=", "-"), lambda prefix: asyncio.run(_download_conda_package(spec, prefix))) / "bin"
    )


def find_java() -> Path:
    if installed := shutil.which("java"):
        banner = subprocess.run([installed, "-version"], capture_output=True, text=True, check=False).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= MIN_JAVA_VERSION:
            return Path(installed)
    return install_conda_package("openjdk=21") / "java"


def install_kafka_jars() -> Path:
    return install_maven_jars(KAFKA_POM)


def install_maven_jars(pom: Path) -> Path:
    """Return a cached directory with the jars that `pom` depends on."""
    name = f"{pom.stem.removesuffix('-pom')}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}"
    return _install_once(name, lambda directory: _download_jars(pom, directory))


def _install_once(name: str, install: Callable[[Path], None]) -> Path:
    directory = get_cache_directory() / name
    # A conda environment is not relocatable, so a marker file records completion instead of an atomic rename.
    complete = directory / ".complete"
    if complete.exists():
        return directory
    mask = os.umask(0o022)
    try:
        with FileLock(get_cache_directory() / f"{name}.lock"):
            if not complete.exists():
                print(f"Downloading {name} into {directory.parent} (once).", file=sys.stderr, flush=True)
                shutil.rmtree(directory, ignore_errors=True)
                install(directory)
                complete.touch()
    finally:
        os.umask(mask)
    return directory


async def _download_conda_package(spec: str, prefix: Path) -> None:
    import rattler  # Slow to load, and needed once.

    downloads = get_cache_directory() / "conda"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        raise DownloadFailed(f"Could not download {spec} from conda-forge: {error}") from error


def _download_jars(pom: Path, directory: Path) -> None:
    maven = shutil.which("mvn") or install_conda_package("maven") / "mvn"
    environment = dict(os.environ)
    if not shutil.which("mvn"):
        environment["JAVA_HOME"] = str(find_java().resolve().parents[1])
    directory.mkdir()
    shutil.copy(pom, directory / "pom.xml")
    resolved = subprocess.run(
        [maven, "--batch-mode", "--quiet", "dependency:copy-dependencies", f"-DoutputDirectory={directory}"],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if resolved.returncode:
        cause = (resolved.stdout + resolved.stderr).strip().partition("\n")[0]
        raise DownloadFailed(f"Maven could not download the dependencies of {pom.name}: {cause}")
