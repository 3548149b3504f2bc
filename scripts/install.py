"""Create `.venv` with the Python that `.python-version` names, and install Refdesk into it. `make install` runs this.

This script runs on whichever `python3` the machine has, so it uses only the standard library and Python 3.9 syntax.
It keeps what it downloads (uv, and Python if the required version is not installed) in `.tools`.
"""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
TOOLS = ROOT / ".tools"
CONSTRAINTS = ROOT / "constraints.txt"
STAMP = VENV / ".installed"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def main() -> None:
    venv_python = VENV / "bin" / "python"
    fingerprint = compute_fingerprint()
    is_venv_usable = has_required_version(venv_python)
    if is_venv_usable and STAMP.exists() and STAMP.read_text() == fingerprint:
        return
    TOOLS.mkdir(exist_ok=True)
    (TOOLS / ".gitignore").write_text("*\n")
    uv = shutil.which("uv") or install_uv()
    if not is_venv_usable:
        python = find_python(uv) or download_python(uv)
        log(f"Creating .venv with {python}.")
        run_command(uv, "venv", "--quiet", "--clear", "--python", python, VENV)
    log("Installing Refdesk and its libraries into .venv.")
    # uv splits the path of a constraints file at spaces, so it is given relative to ROOT.
    requirements = ["--constraint", CONSTRAINTS.name, "--editable", ".[dev]"]
    run_command(uv, "pip", "install", "--quiet", "--python", venv_python, *requirements)
    STAMP.write_text(fingerprint)


def compute_fingerprint() -> str:
    """Hash the inputs of the installation. They include ROOT, because an editable installation refers to it."""
    return hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()


def has_required_version(python: Path | str) -> bool:
    """Return whether `python` runs and is PYTHON_VERSION. A free-threaded build (`3.14t`) lacks the wheels we need."""
    code = "import sysconfig; print(sysconfig.get_config_var('LDVERSION'))"
    try:
        result = subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=False)
    except OSError:
        return False
    return result.stdout.strip() == PYTHON_VERSION


def install_uv() -> Path:
    uv = TOOLS / "uv" / "bin" / "uv"
    if not uv.exists():
        log("Installing uv into .tools.")
        run_command(sys.executable, "-m", "venv", "--clear", TOOLS / "uv")
        run_command(uv.with_name("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    return uv


def find_python(uv: Path | str) -> str | None:
    """Look at this interpreter, and then wherever uv looks: on PATH and among its own installations."""
    command = [uv, "python", "find", "--system", "--no-project", PYTHON_VERSION]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip()
    return next(filter(has_required_version, [sys.executable, found]), None)


def download_python(uv: Path | str) -> Path:
    prefix = TOOLS / f"python{PYTHON_VERSION}"
    python, marker = prefix / "bin" / "python3", prefix / ".complete"
    if not marker.exists():
        log(f"Python {PYTHON_VERSION} is not installed. Downloading it from conda-forge into .tools.")
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--quiet", "--no-project", "--isolated", "--python", sys.executable, "--with", "py-rattler"]
        run_command(uv, "run", *options, "python", ROOT / "scripts" / "download_python.py", PYTHON_VERSION, prefix)
        marker.touch()
    return python


def run_command(*command: Path | str) -> None:
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(f"Installation failed: `{' '.join(map(str, command))}` exited with status {status}.")


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
