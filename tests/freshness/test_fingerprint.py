"""Each thing that goes into a compile is seen and named, and nothing else is."""

import os
import shutil
from pathlib import Path

import msgspec
from support import NVCC, REPOSITORY, compiled_sources, engine
from support.layouts import fake_pybind11, lay_out

from cudabuild.engine import steps
from cudabuild.engine.planning import plan_target
from cudabuild.freshness.project import recipe
from cudabuild.freshness.store import load_history
from cudabuild.freshness.tree import Tree
from cudabuild.settings.model import Extension

# The file, its new text or a replacement in it, and what the reason must name.
EDITS = [
    ("k.cu", ("return 1", "return 2"), "k.cu changed"),
    ("include/host.h", ("10", "20"), "host.h changed"),
    ("hopper.h", ("8", "9"), "hopper.h changed"),
    ("hopper.h", None, "hopper.h went missing"),
    ("host.h", "", "host.h appeared"),
    ("flags.txt", ("1000", "2000"), "flags.txt changed"),
    ("ptxas.txt", ("128", "32"), "ptxas.txt changed"),
    ("pyproject.toml", ("=100", "=200"), "-DDEFINE=200"),
    ("pyproject.toml", ('"90"', '"80"'), "sm_80"),
    ("pyproject.toml", ("include-dirs", "rdc = true\ninclude-dirs"), "-rdc=true"),
    ("bin/g++", ("exec", "exec env"), "bin/g++ changed"),
    ("bin/nvcc", ("exec", "exec env"), "the toolkit"),
    ("../env/site-packages/pybind11/include/pybind11/version_for_the_test.h", "", "test.h changed"),
    ("k.cu", ("return", "return"), ""),
    ("include/unread.h", "", ""),
    ("pyproject.toml", ("archs", "spill-tolerance-bytes = 8\narchs"), ""),
]
VARIABLES = [
    *((name, "-w", name) for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PTXAS_FLAGS")),
    *((name, "-w", name) for name in ("OCG_FLAGS", "NVVM_FLAGS", "NVLINK_FLAGS", "CUDAFE_FLAGS")),
    *((name, "/nowhere", name) for name in ("CPATH", "CPLUS_INCLUDE_PATH", "COMPILER_PATH")),
    ("SOURCE_DATE_EPOCH", "1", "SOURCE_DATE_EPOCH"),
    ("CUDABUILD_NVCC_FLAGS", "-lineinfo", "-lineinfo"),
    ("CUDABUILD_CXX_FLAGS", "-Wall", "-Wall"),
    ("CUDABUILD_PROFILE", "debug", "has not been built"),
    ("CUDABUILD_JOBS", "1", ""),
    ("UNRELATED", "1", ""),
]


def why(project, **env):
    with engine.inside(project, **env) as config:
        plan = plan_target(
            engine.target_of(config), config, os.getcwd(), Path.cwd() / "build/cache"
        )
        (step,) = plan.compiles
        return "; ".join(steps.why_run(step, load_history(step.slot), config, Tree()))


def test_every_input_of_a_compile(project, tmp_path, monkeypatch):
    lay_out(project)
    (project.root / "extra.cu").unlink()
    for name, real in (("nvcc", NVCC), ("g++", shutil.which("g++"))):
        project.write(f"bin/{name}", f'#!/bin/sh\nexec {real} "$@"\n').chmod(0o755)
    project.env |= {"CUDACXX": f"{project.root}/bin/nvcc", "CUDAHOSTCXX": f"{project.root}/bin/g++"}
    headers = fake_pybind11(tmp_path / "env", 0) + "/pybind11/include"
    monkeypatch.setattr("pybind11.get_include", lambda: headers)
    assert engine.build(project) == ["k.cu", "link"]
    for name, value, reason in VARIABLES:
        said = why(project, **{name: value})
        assert reason in said if reason else not said, name
    # A program that is put back is still another file, so those come last.
    for name, change, reason in sorted(EDITS, key=lambda edit: edit[0].startswith("bin/")):
        path = project.root / name
        before = path.read_text() if path.exists() else None
        if change is None:
            path.unlink()
        else:
            path.write_text(change if isinstance(change, str) else before.replace(*change))
            os.utime(path, (1, 1))
        said = why(project)
        assert reason in said if reason else not said, name
        path.unlink() if before is None else path.write_text(before)


def test_an_edit_to_cudabuild_itself_keeps_the_objects(project, tmp_path):
    for folder in ("cudabuild", "csrc"):
        shutil.copytree(REPOSITORY / folder, tmp_path / "ours" / folder)
    # An editable install would win over PYTHONPATH.
    first = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'Scikit' not in str(f)]"
    project.write("../ours/sitecustomize.py", first)
    project.env["PYTHONPATH"] = str(tmp_path / "ours")
    project.write("v.cpp", "")
    project.package(["v.cpp"])
    assert compiled_sources(project.build_ext()) == ["v.cpp"]
    for module in (tmp_path / "ours/cudabuild").rglob("*.py"):
        module.write_text(module.read_text() + "\n# edited\n")
    with (tmp_path / "ours/cudabuild/engine/build.py").open("a") as module:
        module.write("print('the edited copy')")
    assert not compiled_sources(project.build_ext(saying="the edited copy"))


def test_a_new_extension_field_leaves_saved_reports_current(project):
    class Later(Extension, frozen=True, kw_only=True):
        novelty: bool = False

    project.package()
    with engine.inside(project) as config:
        fields = msgspec.structs.asdict(config.declared.extensions[0])

    def recipe_with(**more):
        declared = msgspec.structs.replace(config.declared, extensions=[Later(**fields, **more)])
        return recipe(msgspec.structs.replace(config, declared=declared))

    assert recipe_with() == recipe(config) != recipe_with(novelty=True)
