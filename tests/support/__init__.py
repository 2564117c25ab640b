"""A scratch project to run the real tools in, and figures read from plain nvcc."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = REPOSITORY / "tests/data"
BIN = Path(sys.executable).parent
CUDA12_BIN = ".tools/cuda12/bin"
NEWEST_BIN = ".tools/newest/site-packages/nvidia/cu13/bin"
TWO_ARCHS = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
FIGURES = ("registers", "stack_bytes", "spill_store_bytes", "spill_load_bytes", "shared_bytes")


def _nvcc():
    named = os.environ.get("CUDACXX") or shutil.which("nvcc")
    wheels = (p for entry in sys.path for p in Path(entry).glob("nvidia/cu*/bin/nvcc"))
    return named or str(next(wheels, "nvcc"))


NVCC = _nvcc()


def tool(name, *folders):
    """An optional program. CI installs them all, so there a missing one fails the test."""
    search = [*(str(REPOSITORY / folder) for folder in folders), str(BIN), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(search[: len(folders)] or search))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing; see .ci/run")
    return found


def kernel(size, name="k", bounds="TIGHT"):
    """heavy<4> fits into 32 registers; heavy<40> spills."""
    body = f"heavy<{size}>(p, n);"
    return f'#include "heavy.cuh"\n__global__ void {bounds} {name}(float* p, int n) {{ {body} }}\n'


class Project:
    def __init__(self, root, env):
        self.root, self.env = root, dict(env)
        root.mkdir(parents=True, exist_ok=True)
        shutil.copy(DATA / "heavy.cuh", root)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def settings(self, text=""):
        self.write("pyproject.toml", "[tool.cudabuild]\n" + textwrap.dedent(text))

    def package(self, sources=("*.cu",), settings='archs = ["80"]', extension="", requires=()):
        """A project with no setup.py whose extension is pkg._core."""
        self.write("pkg/__init__.py", "")
        self.write(
            "pyproject.toml",
            f"[build-system]\nrequires = {json.dumps(['setuptools', 'cudabuild', *requires])}\n"
            'build-backend = "setuptools.build_meta"\n'
            '[project]\nname = "pkg"\nversion = "1"\n[tool.setuptools]\npackages = ["pkg"]\n'
            f"[tool.cudabuild]\n{settings}\n"
            f'[[tool.cudabuild.extensions]]\nname = "pkg._core"\n'
            f"sources = {json.dumps(list(sources))}\n{extension}\n",
        )

    def run(self, *argv, status=0, saying="", cwd=".", stdin=None, **env):
        """The command's output, both streams, after checking its status and its words."""
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.root / cwd,
            env=self.env | {name: str(value) for name, value in env.items()},
            input=stdin or "",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        expected = done.returncode != 0 if status == "fails" else done.returncode == status
        assert expected, f"{argv} exited {done.returncode}, not {status}:\n{done.stdout}"
        assert "Traceback" not in done.stdout, done.stdout
        assert saying in done.stdout, done.stdout
        return done.stdout

    def cudabuild(self, *argv, **options):
        return self.run(BIN / "cudabuild", *argv, **options)

    def compile(self, source="k.cu", *flags, **options):
        """Device code only, which is three times as fast, unless a flag asks for an object."""
        phase = [] if {"-c", "-dc"}.intersection(flags) else ["-fatbin"]
        archs = [] if any("arch" in flag for flag in flags) else ["-arch=sm_80"]
        return self.cudabuild(
            "nvcc", *archs, *flags, *phase, source, "-o", f"{source}.o", **options
        )

    def setup_argv(self, *argv):
        script = (
            ["setup.py"]
            if (self.root / "setup.py").exists()
            else ["-c", "import setuptools; setuptools.setup()"]
        )
        return [sys.executable, *script, *argv]

    def build_ext(self, *argv, **options):
        return self.run(*self.setup_argv("build_ext", "--inplace", *argv), **options)

    def json(self, *argv, **options):
        self.cudabuild(*argv, "--format", "json", "-o", self.root / "answer.out", **options)
        return json.loads((self.root / "answer.out").read_text())

    def report(self):
        return json.loads((self.root / "build/cuda-report/report.json").read_text())

    def module(self, pattern="pkg/_core*.so"):
        (path,) = self.root.glob(pattern)
        return path

    def call(self, function="value", module=None, python=sys.executable):
        """Load a built module in a new process, and call an `extern "C" int f()` in it."""
        code = f"import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).{function}())"
        return int(self.run(python, "-c", code, module or self.module()))

    def plain_figures(self, source, *flags, nvcc=NVCC):
        """What `nvcc -Xptxas -v` prints, read without any of our code."""
        log = self.run(
            nvcc, *(flags or ["-arch=sm_80"]), "-Xptxas", "-v", "-fatbin", source, "-o", "plain.o"
        )
        (self.root / "plain.o").unlink()
        return figures_in_log(log)


def figures_in_log(log):
    block = re.compile(
        r"entry function '(\S+)' for '(\w+)'.*\n.*\n.* (\d+) bytes stack frame, (-?\d+) bytes spill "
        r"stores, (-?\d+) bytes spill loads.*\n.*Used (\d+) registers(?:.* (\d+) bytes smem)?"
    )
    return sorted(
        (name, arch, int(registers), int(stack), int(stores), int(loads), int(shared or 0))
        for name, arch, stack, stores, loads, registers, shared in block.findall(log)
    )


def figures_in_report(report):
    return sorted(
        (k["mangled"], k["arch"], *(k[name] for name in FIGURES)) for k in report["kernels"]
    )


def compiled_sources(output):
    """The sources that a setuptools build's progress lines name."""
    return sorted(re.findall(r"^\s*\[\d+/\d+\] (.+) \([\w.]+\)$", output, re.MULTILINE))


def run_paths(project, module):
    dynamic = project.run("readelf", "-d", module)
    return [p for found in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic) for p in found.split(":")]


def without_advice(output):
    """Without the explanation that follows a compiler's own words."""
    return re.sub(r"^cudabuild: error: .*\n  fix: .*\n", "", output, flags=re.MULTILINE)
