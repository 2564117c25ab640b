"""A file is left out only by its place, or by `exclude`."""

import os

import pytest

from cudabuild.records import search
from cudabuild.records.search import Search
from cudabuild.settings.loading import load_config

ELF = "\x7fELF"


def found(project, exclude=(), listings=None, thorough=False):
    project.settings(f"exclude = {list(exclude)!r}")
    each = Search(load_config(start=project.root, environ={}), listings)
    each.is_thorough = thorough
    names = sorted(os.path.relpath(p, project.root) for p in each.binaries([str(project.root)]))
    if listings is not None:
        listings.update(each.listings)
    return names


def test_places(project):
    counted = [".hidden/k.o", "dist/p-1.whl", "lib/libcublas.so.13", "no_suffix", "tools/libk.so"]
    left_out = [
        *(".git/objects/x", ".venv/lib/libx.so", "env/lib/libx.so", "cuda/lib64/libx.so"),
        *("lib/python3/site-packages/x.so", "out/cudabuild.cache/k.o"),
        *("out/CMakeFiles/4.1.0/CompilerIdCUDA/a.out", "out/meson-private/sanity"),
    ]
    for name in (*counted, *left_out):
        project.write(name, ELF)
    marks = (
        ".venv/pyvenv.cfg",
        "env/conda-meta/x",
        "cuda/nvvm/x",
        "cuda/bin/nvcc",
        "tools/bin/nvcc",
    )
    for name in (*marks, "notes.txt"):
        project.write(name, "text")
    project.write("../vendor/libv.so", ELF)
    project.write("../cuda/nvvm/libnvvm.so", ELF)
    project.write("../cuda/bin/nvcc", "")
    links = {"v.so": "../vendor/libv.so", "t.so": "../cuda/nvvm/libnvvm.so", "same.so": "no_suffix"}
    for name, target in (links | {"loop": "loop", "through": "notes.txt/x"}).items():
        (project.root / name).symlink_to(target)
    assert found(project) == [*counted[:4], "through", counted[4], "v.so"]


@pytest.mark.parametrize(
    "pattern, left_out",
    [
        ("debug", "debug/k.o sub/debug/k.o"),
        ("debug/", "debug/k.o sub/debug/k.o"),
        ("./debug", "debug/k.o"),
        ("{root}/debug", "debug/k.o"),
        ("benchmarks/*.o", "benchmarks/b.o"),
        ("k.o", "debug/k.o k.o sub/debug/k.o"),
        ("/k.o", "k.o"),
        ("deb", ""),
    ],
)
def test_exclude(project, pattern, left_out):
    names = ["benchmarks/b.o", "benchmarks/b.so", "debug/k.o", "k.o", "sub/debug/k.o"]
    for name in names:
        project.write(name, ELF)
    expected = [name for name in names if name not in left_out.split()]
    assert found(project, [pattern.format(root=project.root)]) == expected


def test_what_is_remembered_hides_no_new_file(project, monkeypatch):
    monkeypatch.setattr(search, "_SETTLING_NS", 0)
    project.write("deep/er/data", "text")
    project.write("deep/er/odd.txt", "")
    listings = {}
    assert found(project, listings=listings) == []
    project.run("sleep", "0.05")
    project.write("deep/er/data", ELF)
    assert found(project, listings=listings) == ["deep/er/data"]
    project.run("sleep", "0.05")
    project.write("deep/er/odd.txt", ELF)
    assert "deep/er/odd.txt" in found(project, listings=listings, thorough=True)
    project.write("deep/er/new", ELF)
    assert "deep/er/new" in found(project, listings=listings)
