"""Drive the engine in this process, which costs no more than the compilers that it starts."""

import contextlib
import ctypes
import os
import shutil
import sysconfig
import tempfile
from unittest import mock

from cudabuild._util.argv import split_invocation
from cudabuild.engine.build import Build
from cudabuild.engine.target import HostTools, Target
from cudabuild.settings.loading import load_config, shell_args


class Headings(list):
    say = warn = staticmethod(lambda _: None)

    def relay(self, outcome, heading=""):
        assert not outcome.status, outcome.stdout + outcome.stderr
        self.append(heading.split()[1] if heading.startswith("[") else "link")
        return 0


class Failures(Headings):
    """Lets a step fail, and keeps what each said."""

    def __init__(self):
        self.outcomes = []

    def relay(self, outcome, heading=""):
        self.outcomes.append(outcome)
        return outcome.status


@contextlib.contextmanager
def inside(project, **env):
    previous = os.getcwd()
    os.chdir(project.root)
    try:
        with mock.patch.dict(os.environ, project.env | env):
            yield load_config()
    finally:
        os.chdir(previous if os.path.isdir(previous) else "/")


def target_of(config, **fields):
    (extension,) = config.settings.extensions
    return Target(extension=extension, module="pkg/_core.so", tools=pythons_own_tools(), **fields)


def build(project, env=None, listener=None, **fields):
    """The extension of pyproject.toml. Returns the sources that were compiled, and "link"."""
    with inside(project, **env or {}) as config:
        ran = Headings() if listener is None else listener
        workspace = project.root / "build/cache"
        made = Build(config, ran, owner="test", folder=".", workspace=workspace)
        with made.running():
            made.link(target_of(config, **fields))
    return sorted(ran)


def call(project, function="value"):
    """On a copy, since a process loads each path only once."""
    copy = shutil.copy(project.module(), tempfile.mkdtemp(dir=project.root.parent))
    return getattr(ctypes.CDLL(copy), function)()


def pythons_own_tools() -> HostTools:
    """As this Python was built."""

    def words(*names: str) -> list[str]:
        texts = ((sysconfig.get_config_var(name) or "", name) for name in names)
        return [arg.text for text, name in texts for arg in shell_args(text, f"Python's {name}")]

    linker = [*words("CXX"), *split_invocation(words("LDSHARED")).flags]
    return HostTools(words("CC", "CFLAGS", "CCSHARED"), words("CXX", "CFLAGS", "CCSHARED"), linker)
