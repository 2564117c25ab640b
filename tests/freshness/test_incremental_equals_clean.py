"""After random edits, moves and flag changes, a build gives what a clean one gives."""

import os
import random
import shutil

import pytest
from support import engine

FOLDERS = ("src", "first", "second")
HEADERS = ("a.h", "b.h")
BODY = """
    #include "a.h"
    #if __has_include("b.h")
    #include "b.h"
    #else
    #define B 0
    #endif
    #ifndef FLAG
    #define FLAG 0
    #endif
    #define ANSWER (A + 10 * B + 100 * FLAG + 1000 * {number})
    extern "C" int {name}() {{ return ANSWER; }}
    #ifdef __CUDACC__
    __global__ void k(int* p) {{ __shared__ int s[ANSWER]; s[*p] = 1; __syncthreads(); *p = *s; }}
    #endif
"""


class Walk:
    def __init__(self, project, seed, suffix):
        self.project, self.random, self.env = project, random.Random(seed), {}
        self.sources = {"one": f"src/one{suffix}", "two": "src/two.cpp"}
        self.search, self.flags = ["first", "second"], []
        for name in self.sources:
            self.edit_source(name)
        project.write("second/a.h", "#define A 1")

    def digit(self):
        return self.random.randrange(1, 10)

    def headers(self):
        return sorted(path for name in HEADERS for path in self.project.root.glob(f"*/{name}"))

    def edit_source(self, name=None):
        name = name or self.random.choice(list(self.sources))
        self.project.write(self.sources[name], BODY.format(name=name, number=self.digit()))

    def write_header(self):
        name = self.random.choice(HEADERS)
        text = f"#define {name[0].upper()} {self.digit()}"
        os.utime(self.project.write(f"{self.random.choice(FOLDERS)}/{name}", text), (1, 1))

    def remove_header(self):
        path = self.random.choice(self.headers())
        if path.name == "b.h" or sum(other.name == "a.h" for other in self.headers()) > 1:
            path.unlink()

    def move_header(self):
        path = self.random.choice(self.headers())
        (folder := self.project.root / self.random.choice(FOLDERS)).mkdir(exist_ok=True)
        path.rename(folder / path.name)

    def move_source(self):
        name = self.random.choice(list(self.sources))
        old = self.project.root / self.sources[name]
        self.sources[name] = f"src/{name}{self.digit()}{old.suffix}"
        old.rename(self.project.root / self.sources[name])

    def move_project(self):
        self.project.root = self.project.root.rename(f"{self.project.root}_")

    def swap_folders(self):
        self.search.reverse()

    def set_flag(self):
        self.flags = self.random.choice([[], [f"-DFLAG={self.digit()}"]])

    def set_variable(self):
        self.env = self.random.choice([{}, {"CUDABUILD_CXX_FLAGS": f"-DFLAG={self.digit()}"}])

    def step(self):
        common = [self.write_header, self.move_header, self.remove_header, self.swap_folders]
        rare = [self.edit_source, self.move_source, self.move_project]
        (change := self.random.choice([*common * 2, *rare, self.set_flag, self.set_variable]))()
        return change.__name__

    def result(self, project):
        project.package(
            ["src/*.c*"], extension=f"include-dirs = {self.search}\ncxx-flags = {self.flags}"
        )
        engine.build(project, self.env)
        report = project.report()
        for info in report["objects"]:  # a shadowed header that has gone since calls for no compile
            info["header_search"].pop("passed_over")
        return (
            [engine.call(project, name) for name in self.sources],
            report["kernels"],
            report["objects"],
        )


@pytest.mark.parametrize(
    ("suffix", "seed", "length"),
    [
        (".cpp", 1, 20),
        (".cu", 5, 3),
        *(pytest.param(".cu", seed, 30, marks=pytest.mark.slow) for seed in (3, 4)),
    ],
)
def test_a_random_walk(new_project, suffix, seed, length):
    walk, path, answers = Walk(new_project("walker"), seed, suffix), [], set()
    walk.result(walk.project)
    for number in range(length):
        path += [walk.step(), walk.step()]
        if number % 3 == 1:
            walk.edit_source()
        clean = new_project(f"clean{number}")
        built = shutil.ignore_patterns("build", "*.so")
        shutil.copytree(walk.project.root, clean.root, dirs_exist_ok=True, ignore=built)
        expected = walk.result(clean)
        assert walk.result(walk.project) == expected, path
        answers.add(tuple(expected[0]))
    assert len(answers) > length / 3
