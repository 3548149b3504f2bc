"""Install CPython from conda-forge: `download_python.py VERSION PREFIX`. `install.py` runs this with py-rattler."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install_python(version: str, prefix: Path, cache_directory: Path) -> None:
    # The build string excludes the free-threaded build.
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cp{version.replace('.', '')}"],
        gateway=rattler.Gateway(cache_dir=cache_directory / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache_directory / "packages", show_progress=False)


if __name__ == "__main__":
    version, prefix = sys.argv[1:]
    try:
        with tempfile.TemporaryDirectory() as cache_directory:
            asyncio.run(install_python(version, Path(prefix), Path(cache_directory)))
    except Exception as error:  # rattler's exceptions share no base class.
        sys.exit(f"Could not download Python {version} from conda-forge: {error}\nInstall it on PATH, and try again.")
