import shlex

import pytest

from cudabuild._util.errors import CudabuildError, PolicyError
from cudabuild.flags import additions, policy
from cudabuild.flags.command import parse_command
from cudabuild.settings.config import args_from
from cudabuild.settings.loading import load_config

pytestmark = pytest.mark.matrix


@pytest.fixture
def parse(project):
    project.write("debug.txt", "-G")
    project.write("outer.txt", '-DA="x y"\r\n--options-file debug.txt')
    project.write("plain.txt", "-O3")
    project.write("ptxas.txt", "--device-debug")
    return lambda line, **env: parse_command(args_from("the test", *shlex.split(line)), environ=env)


@pytest.mark.parametrize(
    ("line", "env", "origin"),
    [
        ("-G -lineinfo", {}, "-G (from the test)"),
        ("--device-debug --generate-line-info", {}, "--generate-line-info (from the test)"),
        ("-optf debug.txt -lineinfo", {}, "the options file debug.txt"),
        (
            "--options-file=plain.txt,outer.txt -lineinfo",
            {},
            "debug.txt, named by the options file outer.txt",
        ),
        ("-Xptxas -g -lineinfo", {}, "-Xptxas -g"),
        ("--ptxas-options=-v,--device-debug -lineinfo", {}, "--device-debug"),
        ("-Xptxas '-g -lineinfo'", {}, "-Xptxas -lineinfo"),
        ("-Xptxas -optf=ptxas.txt -lineinfo", {}, "the options file ptxas.txt"),
        ("-G -dopt=on -Xptxas=-g -lineinfo", {}, "-Xptxas -g"),
        ("'-G -lineinfo'", {}, "-G (from the test)"),
        ("-lineinfo", {"NVCC_PREPEND_FLAGS": "-G"}, "-G (from NVCC_PREPEND_FLAGS)"),
        ("-G", {"NVCC_APPEND_FLAGS": "-lineinfo"}, "-lineinfo (from NVCC_APPEND_FLAGS)"),
        ("-lineinfo", {"PTXAS_FLAGS": "-g"}, "(from PTXAS_FLAGS)"),
    ],
)
def test_debug_with_lineinfo_is_refused_by_every_route(parse, line, env, origin):
    with pytest.raises(PolicyError) as refusal:
        policy.enforce(parse(line, **env), load_config())
    assert origin in str(refusal.value) and 'profile = "lineinfo"' in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        "-g -lineinfo",
        "-G -dopt=on -lineinfo",
        "-G --dopt on -lineinfo",
        "-Xcompiler -G -lineinfo",
        "-o -G -lineinfo",
        "-D -G -lineinfo",
        "'-DMODE=x -G' -lineinfo",
        "-I/a-G -lineinfo",
        "-Xcompiler -g,-lineinfo -G",
        "-O3 -O3 --a-flag-from-the-future=1",
    ],
)
def test_look_alikes_pass_unchanged(parse, line):
    command = parse(line)
    assert policy.enforce(command, load_config()) == []
    assert command.argv == shlex.split(line)


@pytest.mark.parametrize(
    ("joined", "words"),
    [
        ("-Xptxas -warn-spills", ["-Xptxas", "-warn-spills"]),
        ("-gencode arch=compute_80,code=sm_80", ["-gencode", "arch=compute_80,code=sm_80"]),
        ("-O3 --use_fast_math", ["-O3", "--use_fast_math"]),
        ("-I /a folder", ["-I", "/a folder"]),
    ],
)
def test_joined_flags_are_repaired(parse, joined, words):
    command = parse(shlex.quote(joined))
    assert command.argv == words
    assert "joined-flag" in policy.enforce(command, load_config())[0]


@pytest.mark.parametrize(
    "line",
    [
        "-O2 -O3",
        "-std=c++17 --std c++20",
        "-arch=sm_80 -arch sm_90",
        "-maxrregcount=32 -Xptxas -maxrregcount=64",
    ],
)
def test_a_silent_override_warns(parse, line):
    (warning,) = policy.enforce(parse(line), load_config())
    assert "overrides" in warning


@pytest.mark.parametrize(
    ("toml", "line", "refused"),
    [
        ('forbid-flags = ["--use_fast_math"]', "-use_fast_math", True),
        ('forbid-flags = ["-G"]', "-g -DG -Xcompiler -G", False),
        ('forbid-flags = ["-maxrregcount", "-G"]', "--maxrregcount 64", True),
        ('forbid-flags = ["-maxrregcount", "-G"]', "-G", True),
        ('forbid-flags = ["-maxrregcount=32"]', "-maxrregcount=64", False),
        ('forbid-flags = ["-Xptxas -O0"]', "-Xptxas -v,--opt-level=0", True),
        ('forbid-flags = ["-Xptxas"]', "--ptxas-options=-v", True),
        ('forbid-flags = ["-DFAST"]', "-D FAST=1", True),
        ('require-flags = ["-lineinfo"]', "--generate-line-info", False),
        ('require-flags = ["-lineinfo"]', "-O3", True),
        ('require-flags = ["-O3"]', "-O3 -O2", True),
        ('rules = { overridden-flag = "error" }', "-O3 -O2", True),
        ('rules = { debug-with-lineinfo = "off" }', "-G -lineinfo", False),
    ],
)
def test_the_projects_rules(project, parse, toml, line, refused):
    project.settings(toml)
    if refused:
        with pytest.raises(PolicyError):
            policy.enforce(parse(line), load_config())
    else:
        assert policy.enforce(parse(line), load_config()) == []


def test_the_debug_profile_obeys_the_policy(project):
    project.settings('profile = "debug"\nnvcc-flags = ["-lineinfo"]')
    config = load_config()
    with pytest.raises(PolicyError, match=r'from profile "debug".*from nvcc-flags of \[tool'):
        policy.enforce(parse_command(additions.nvcc_settings_args(config, ".")), config)


@pytest.mark.parametrize(
    ("line", "injected"),
    [
        ("", ["-Xptxas=-v", "-Xptxas=-warn-spills"]),
        ("-v", ["-Xptxas=-v", "-Xptxas=-warn-spills"]),
        ("-Xptxas --verbose", ["-Xptxas=-warn-spills"]),
        ("--resource-usage -Xptxas --warn-on-spills", []),
        ("-Werror reorder,all-warnings", ["-Xptxas=-v"]),
        ("-Xptxas --warning-as-error", ["-Xptxas=-v"]),
    ],
)
def test_injection_happens_once(parse, line, injected):
    assert additions.figure_flags(parse(line), assembles=True, links=False) == injected


def test_bad_options_files_are_refused(project, parse):
    project.write("a", "-optf b")
    project.write("b", "-optf a")
    for n in range(14):
        project.write(f"wide{n}", f"-optf wide{n + 1},wide{n + 1}")
    project.write("wide14", "")
    for line, cause in (
        ("-optf a", "a -> b -> a"),
        ("-optf gone", "missing"),
        ("-optf wide0", "more than"),
    ):
        with pytest.raises(CudabuildError, match=cause):
            parse(line)
