"""Installs the package as the manual says, outside the checkout.

That takes minutes and needs no engine, so `python -m tests.installs.environments FOLDER` can do
it ahead of time. The tests look in the folder that `ASYNCSDK_TEST_INSTALLS` names.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "installing.md").read_text(encoding="utf-8")
UV_SETTINGS = re.search(r"```toml\n(.+?)```", MANUAL, re.DOTALL)[1]
CPU_INDEX = re.search(r"--extra-index-url \S+", MANUAL)[0].split()


class Install(NamedTuple):
    tool: str
    source: str
    python: str
    extra: str = ""

    def __str__(self):
        return "-".join(filter(None, self))


WITH_ENGINE = [
    Install("pip", "wheel", "3.11", "cpu"),
    Install("uv", "git", "3.14", "cpu"),
]
if os.environ.get("ASYNCSDK_TEST_ALL_INSTALLS"):  # Each takes some minutes.
    WITH_ENGINE += [Install("pip", "git", "3.11", "cpu"), Install("uv", "wheel", "3.12", "cpu")]
BASE = [
    Install("pip", "wheel", "3.11"),
    Install("pip", "git", "3.12"),
    Install("uv", "wheel", "3.13"),
]


def python_of(install, folder):
    """The interpreter of this install, which is made first if need be."""
    project = folder / str(install)
    if not (project / "installed").exists():
        shutil.rmtree(project, ignore_errors=True)
        project.mkdir(parents=True)
        extra = f"[{install.extra}]" if install.extra else ""
        requirement = f"asyncsdk{extra} @ {_url(install.source, folder)}"
        (_with_pip if install.tool == "pip" else _with_uv)(install, requirement, project)
        (project / "installed").touch()
    return project / ".venv" / "bin" / "python"


def users_environment():
    """Without what would lead back to the checkout, or to its environment."""
    ours = ("PYTHONPATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if name not in ours}


def _with_pip(install, requirement, project):
    base = _uv("python", "find", "--system", install.python, cwd=project)
    _run(base, "-m", "venv", ".venv", cwd=project)
    pip = (project / ".venv" / "bin" / "pip", "install", "--quiet")
    index = []
    if install.extra:
        try:  # A machine that has the CPU build at hand may have no way to PyTorch's index.
            _run(*pip, "--dry-run", "--no-deps", "torch==2.13.0+cpu", cwd=project)
        except RuntimeError:
            index = CPU_INDEX
    _run(*pip, requirement, *index, cwd=project)


def _with_uv(install, requirement, project):
    _uv("init", "--bare", "--python", install.python, cwd=project)
    if install.extra:
        with open(project / "pyproject.toml", "a", encoding="utf-8") as settings:
            settings.write(f"\n{UV_SETTINGS}")
    _uv("add", "--compile-bytecode", "--python", install.python, requirement, cwd=project)


def _url(source, folder):
    """A wheel or a repository of the working tree, with what is not committed yet."""
    repository = folder / "repository"
    if not repository.exists():
        shutil.copytree(ROOT / "asyncsdk", repository / "asyncsdk")
        for name in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(ROOT / name, repository)
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], ["commit", "--message=The working tree"]):
            _run(*git, *command, cwd=repository)
        _uv("build", "--wheel", "--out-dir", folder, cwd=repository)
    if source == "git":
        return f"git+file://localhost{repository}"  # An older pip demands the host.
    return next(folder.glob("*.whl")).as_uri()


def _uv(*arguments, cwd):
    return _run(os.environ.get("UV", "uv"), *arguments, cwd=cwd)  # `uv run` sets the variable.


def _run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=users_environment(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-4000:]}")
    return done.stdout.strip()


if __name__ == "__main__":
    for each in (*BASE, *WITH_ENGINE):
        python_of(each, Path(sys.argv[1]).absolute())
