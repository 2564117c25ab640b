"""For random layouts and builds: a folder that passes has no file that fails by itself, and doing
what a refusal says gives a verdict."""

import json
import random
import re
import shutil
import zipfile

import pytest
from support import NVCC, kernel

from cudabuild.cli.main import main

LIMIT = '[[tool.cudabuild.limits]]\nkernel = "*"\nmax-spill-bytes = 0\n'
PLACES = (".hidden/{}.a", "lib/libcublas_{}.a", "deep/er/{}", "node_modules/{}.bin", "{}-1.whl")


class Tree:
    def __init__(self, project, chance):
        self.project, self.chance, self.root = project, chance, project.root
        self.excluded, self.log, self.names = [], [], iter("abcdefghijklmnopqrstuvwxyz")
        self.last = None
        self.settings()
        for _ in range(2):
            self.add_source()
        self.build()

    def settings(self):
        self.project.settings(f"exclude = {json.dumps(self.excluded)}\n{LIMIT}")

    def sources(self):
        return sorted(path.stem for path in self.root.glob("*.cu"))

    def binaries(self):
        every = (
            p
            for p in sorted(self.root.rglob("*"))
            if p.is_file() and "build" not in p.parts[len(self.root.parts) :]
        )
        heads = (b"\x7fELF", b"!<ar", b"\x50\xed\x55\xba", b"PK\x03\x04")
        return [str(p.relative_to(self.root)) for p in every if p.read_bytes().startswith(heads)]

    def write(self, name):
        size = self.chance.choice([4, 4, 5, 6, 40])
        self.project.write(f"{name}.cu", kernel(size, name) + f"// {self.chance.random()}")

    def add_source(self):
        self.write(next(self.names))

    def edit(self):
        self.write(self.chance.choice(self.sources()))

    def delete_source(self):
        if len(sources := self.sources()) > 1:
            (self.root / f"{self.chance.choice(sources)}.cu").unlink()

    def build(self):
        """Like Make, it may compile only some sources, and keep the objects of the rest."""
        chance, pick = self.chance, self.chance.choice
        folder, sources = pick(["out", "out", "other", ".libs"]), self.sources()
        flags = pick(["-fatbin"] * 4 + ["-cubin", "-c", "-fatbin -G"])
        nvcc, wrapper = pick([("nvcc", "run")] * 4 + [(NVCC, "run"), ("cudabuild nvcc", "")])
        some = sources if chance.random() < 0.6 else chance.sample(sources, 1)
        after = [f"ar rc {folder}/lib{pick('xy')}.a {folder}/*.o"] * (chance.random() < 0.6)
        after += [f"rm {folder}/*.o"] * (chance.random() < 0.3)
        self.last = folder, nvcc, wrapper, flags, after
        self.compile(some)

    def compile(self, sources):
        folder, nvcc, wrapper, flags, after = self.last
        steps = [f"{nvcc} -arch=sm_80 {flags} {name}.cu -o {folder}/{name}.o" for name in sources]
        script = " && ".join([f"mkdir -p {folder}", *steps, *after])
        self.log.append(f"{wrapper}: {script}")
        self.project.run(*["cudabuild", "run", "--"] * bool(wrapper), "sh", "-c", script)

    def copy(self):
        if binaries := self.binaries():
            original = self.root / self.chance.choice(binaries)
            copy = self.root / self.chance.choice(PLACES).format(f"copy{len(self.log)}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if (copy.suffix == ".whl") == (original.suffix == ".whl"):
                shutil.copy(original, copy)
            elif copy.suffix == ".whl":
                with zipfile.ZipFile(copy, "w") as wheel:
                    wheel.write(original, "pkg/code.a")

    def delete_file(self):
        if binaries := self.binaries():
            (self.root / self.chance.choice(binaries)).unlink()

    def follow(self, fixes):
        """All that the fixes ask for, once."""
        self.log += fixes
        must_build = False
        for fix in fixes:
            if "delete the report folder" in fix and "if that build" not in fix:
                self.clean()
            choice = re.search(r"delete or exclude ([^;]*)", fix)
            named = choice or re.search(r"rebuild ([^;]*)", fix)
            paths, must_build = named[1].split(", ") if named else [], must_build or not choice
            if choice and self.chance.random() < 0.3:
                self.excluded += (f"/{path}" for path in paths)
                self.settings()
            else:
                for path in paths:
                    (self.root / path).unlink(missing_ok=True)
        if must_build:
            self.last = (f"again{len(self.log)}", "nvcc", "run", "-fatbin", [])
            self.compile(self.sources())

    def clean(self):
        for path in self.binaries():
            (self.root / path).unlink()
        shutil.rmtree(self.root / "build", ignore_errors=True)


def check(capsys, *inputs):
    status = main(["check", "--no-baseline", "--format", "json", *inputs])
    findings = json.loads(capsys.readouterr().out)["findings"]
    return status, [f for f in findings if f["severity"] in ("failure", "cannot-judge")]


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 41))]
)
def test_a_pass_covers_every_file_and_a_refusal_has_a_way_out(project, capsys, seed):
    tree = Tree(project, random.Random(seed))
    steps = [tree.build] * 4 + [tree.edit] * 3 + [tree.copy] * 2
    steps += [tree.add_source, tree.delete_source, tree.delete_file]
    for _ in range(8):
        for step in tree.chance.choices(steps, k=2):
            tree.log.append(step.__name__)
            step()
        status, findings = check(capsys)
        if status == 2:
            tree.follow([finding["fix"] for finding in findings])
            status, findings = check(capsys)
            is_empty = [f["message"][:14] for f in findings] == ["no CUDA source"]
            assert status != 2 or is_empty, "\n".join(map(str, [*tree.log, *findings]))
        for path in () if status else tree.binaries():
            if f"/{path}" not in tree.excluded:
                assert check(capsys, path)[0] == 0, "\n".join([*tree.log, path])
