import itertools
import os
import re
import sys
import tomllib
import zipfile

import pytest
import yaml
from support import REPOSITORY, kernel, tool

import cudabuild
from cudabuild.new.project import project_files

RECIPES = REPOSITORY / "docs/ci"


def test_the_wheel_is_pure_and_whole(wheelhouse):
    (wheel,) = wheelhouse.glob("cudabuild-*-py3-none-any.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {
        f"{prefix}{path.relative_to(REPOSITORY)}"
        for folder, prefix in (("cudabuild", ""), ("csrc", "cudabuild/"))
        for path in (REPOSITORY / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert (
        shipped == {*expected, "cudabuild.pth", "cudabuild.start", "_cudabuild_start.py"}
        and "cudabuild/py.typed" in shipped
    )


def test_the_public_names_are_documented():
    reference = (REPOSITORY / "docs/reference.md").read_text()
    assert all(getattr(cudabuild, name) and f"`{name}" in reference for name in cudabuild.__all__)


def test_it_installs_from_a_git_url_and_works_with_only_the_wheels_nvcc(project, venv, tmp_path):
    clone = tmp_path / "clone"
    project.run("git", "init", "-q", clone)
    git = (
        "git",
        f"--git-dir={clone}/.git",
        f"--work-tree={REPOSITORY}",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@t",
    )
    project.run(*git, "add", "--all", cwd=REPOSITORY)
    project.run(*git, "commit", "-qm", "snapshot")
    venv.install(project, f"cudabuild[nvcc] @ git+file://{clone}")
    project.write("k.cu", kernel(40))
    bare = {"PATH": "/usr/bin:/bin", "CUDACXX": "", "CUDABUILD_ARCHS": "80"}
    assert "1 spilling" in project.run(venv.path / "bin/cudabuild", "report", "k.cu", **bare)
    assert "host compiler: g++" in project.run(venv.path / "bin/cudabuild", "doctor", **bare)


def test_the_workflow_passes_actionlint(project):
    assert project.run(tool("actionlint", ".tools/lint/bin"), *RECIPES.glob("github-*.yml")) == ""


def test_recipes_serve_forks_and_leave_the_toolkit_to_torch():
    paths = [*RECIPES.iterdir(), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("ex*/README.md")]
    texts = [path.read_text() for path in paths]
    for cmake, torch in itertools.product((False, True), repeat=2):
        written = project_files("demo", cmake=cmake, torch=torch)
        assert tomllib.loads(written["pyproject.toml"])["project"]["requires-python"] == ">=3.11"
        texts += written.values()
    for text in texts:
        assert "${{ vars." not in text
        assert set(re.findall(r"uses: actions/\S+@(\S+)", text)) <= {"v7"}
        assert not re.search(r"pip install(?=.*\btorch\b(?! brought)).*cuda-toolkit", text)


def recipe_commands(name):
    recipe = yaml.safe_load((RECIPES / name).read_text())
    if "jobs" in recipe:
        return [step["run"] for step in recipe["jobs"]["spill-gate"]["steps"] if "run" in step]
    return recipe["spill-gate"]["script"]


@pytest.mark.parametrize(
    "name", [pytest.param("github-actions.yml", marks=pytest.mark.slow), "gitlab-ci.yml"]
)
def test_a_recipes_commands_catch_a_spill(project, tmp_path, wheelhouse, name):
    project.write("k.cu", kernel(4))
    project.package()
    project.build_ext()
    project.cudabuild("baseline")
    project.run(sys.executable, "-m", "venv", tmp_path / "runner")
    runner = {
        "PATH": f"{tmp_path}/runner/bin:{os.environ['PATH']}",
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": wheelhouse,
        "CUDABUILD": "cudabuild",
    }
    *steps, gate = recipe_commands(name)
    assert re.match("cudabuild check", gate)
    project.write("k.cu", kernel(40))
    project.run("bash", "-ec", "\n".join(steps), **runner)
    assert "spill gate failed" in project.run("bash", "-ec", gate, status=1, **runner)
    assert (project.root / "build/cuda-report/report.html").exists()
