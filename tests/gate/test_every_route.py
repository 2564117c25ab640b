"""For random layouts and edits, each route gives the verdict of what ships, or cannot judge."""

import random
import re
import subprocess

import pytest
from support import BIN, NVCC
from support.cmake import HEAD, build, configure

KERNEL = """#include "heavy.cuh"
#include "sizes.h"
__global__ void TIGHT {name}(float* p, {parameter} n) {{ heavy<{size}>(p, n); }}
void launch_{name}() {{ {name}<<<1, 1>>>(0, 0); }}
"""
SMALL, LARGE = 4, 40  # only the large one spills


class Layout:
    """Each source belongs to one of two modules. `hidden` ones go past cudabuild's compiler."""

    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.shared = SMALL
        self.sources = {name: self.source(n % 2) for n, name in enumerate("abc")}

    def source(self, module):
        size = self.chance.choice([SMALL, LARGE, "SHARED"])
        hidden = self.chance.random() < 0.35
        return {"module": module, "size": size, "parameter": "int", "hidden": hidden}

    def edit(self):
        name = self.chance.choice(sorted(self.sources))
        source, kind = self.sources[name], self.chance.choice(["size"] * 2 + list("hpnd"))
        if kind == "h":
            self.shared = SMALL + LARGE - self.shared
        elif kind == "p":
            source["parameter"] = "unsigned" if source["parameter"] == "int" else "int"
        elif kind == "n":
            self.sources[max(self.sources) + "n"] = self.source(self.chance.randrange(2))
        elif kind == "d" and len(self.of(source["module"])) > 1:
            del self.sources[name]
            (self.project.root / f"{name}.cu").unlink()
        else:
            source["size"] = SMALL if self.size(source) == LARGE else LARGE

    def size(self, source):
        return self.shared if source["size"] == "SHARED" else source["size"]

    def spilling(self):
        return {name for name, source in self.sources.items() if self.size(source) == LARGE}

    def of(self, module, hidden=None):
        each = self.sources.items()
        return [n for n, s in each if s["module"] == module and hidden in (None, s["hidden"])]

    def write(self, script):
        texts = {f"{name}.cu": KERNEL.format(name=name, **s) for name, s in self.sources.items()}
        for name, text in (texts | script | {"sizes.h": f"#define SHARED {self.shared}"}).items():
            if not (path := self.project.root / name).exists() or path.read_text() != text:
                path.write_text(text)


def setuptools_route(layout):
    table = '[[tool.cudabuild.extensions]]\nname = "m{}"\nsources = {}\n'
    tables = (table.format(m, [f"{name}.cu" for name in layout.of(m)]) for m in (0, 1))
    head = '[tool.setuptools]\npackages = []\n[tool.cudabuild]\narchs = "80"\n'
    head = '[project]\nname = "p"\nversion = "1"\n' + head
    return {"pyproject.toml": head + "".join(tables)}, layout.project.build_ext, "m?.*.so"


def cmake_route(layout):
    lines = [HEAD, "cudabuild_enable_cuda()", "set(CMAKE_POSITION_INDEPENDENT_CODE ON)"]
    for module in (0, 1):
        own, hidden = (" ".join(f"{n}.cu" for n in layout.of(module, h)) for h in (False, True))
        lines.append(f"cudabuild_add_module(m{module} empty.cpp {own})")
        if hidden:
            lines.append(f"add_library(l{module} OBJECT {hidden})")
            lines.append(f"target_link_libraries(m{module} PRIVATE l{module})")

    def run():
        if not (layout.project.root / "out").exists():
            configure(layout.project, CUDABUILD_ARCHS=80)
        build(layout.project, CUDABUILD_ARCHS=80)

    return {"CMakeLists.txt": "\n".join(lines), "empty.cpp": ""}, run, "out/m?.*.so"


def make_route(layout):
    lines = ["all: libm0.so libm1.so"]
    for module in (0, 1):
        objects = " ".join(f"{name}.o" for name in layout.of(module))
        lines.append(f"libm{module}.so: {objects} Makefile\n\tg++ -shared {objects} -o $@")
    for name, source in layout.sources.items():
        nvcc = NVCC if source["hidden"] else "nvcc"
        command = f"{nvcc} -arch=sm_80 -Xcompiler=-fPIC -c $< -o $@"
        lines.append(f"{name}.o: {name}.cu sizes.h Makefile\n\t{command}")
    return (
        {"Makefile": "\n".join(lines) + "\n"},
        lambda: layout.project.cudabuild("run", "--", "make", "-j2"),
        "libm?.so",
    )


def verdict(project, *inputs):
    argv = [BIN / "cudabuild", "check", *inputs]
    done = subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 9))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("route", [setuptools_route, cmake_route, make_route])
def test_the_verdict_is_that_of_what_ships(project, route, seed):
    layout = Layout(project, random.Random(f"{route.__name__} {seed}"))
    script, run, modules = route(layout)
    layout.write(script)
    run()
    project.cudabuild("baseline")
    accepted = layout.spilling()
    plain = {name for name in layout.sources if project.plain_figures(f"{name}.cu")[0][4]}
    assert plain == accepted

    for _ in range(3):
        layout.edit()
        script, run, modules = route(layout)
        layout.write(script)
        expected = layout.spilling() - accepted
        status, said = verdict(project)
        assert status or not expected, f"a stale build passed: {layout.sources}\n{said}"
        run()
        status, said = verdict(project)
        assert status == bool(expected), f"{layout.sources}\n{said}"
        assert set(re.findall(r"FAIL: (\w+)", said)) == expected
        status, said = verdict(project, *project.root.glob(modules))
        assert status == bool(expected), f"{layout.sources}\n{said}"
