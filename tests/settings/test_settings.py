import pytest

from cudabuild._util.errors import CudabuildError
from cudabuild.settings.loading import Override, load_config

pytestmark = pytest.mark.matrix


def test_lists_add_up_and_other_values_replace(project):
    project.settings(
        'nvcc-flags = ["-a"]\nprofile = "debug"\njobs = 3\nrules = { joined-flag = "off" }'
    )
    environ = {
        "CUDABUILD_NVCC_FLAGS": "-b '-DX=c d'",
        "CUDABUILD_PROFILE": "lineinfo",
        "CUDABUILD_JOBS": "",
        "CUDABUILD_RULES": "overridden-flag=error",
    }
    config = load_config([Override("profile", "release", "--cuda-profile")], environ=environ)
    assert config.settings.nvcc_flags == ["-a", "-b", "-DX=c d"]
    assert [arg.origin for arg in config.nvcc_args][1:] == ["CUDABUILD_NVCC_FLAGS"] * 2
    assert (config.settings.profile, config.settings.jobs) == ("release", 3)
    assert (config.settings.rules.joined_flag, config.settings.rules.overridden_flag) == (
        "off",
        "error",
    )


def test_paths_start_at_the_root(project, tmp_path):
    inner = project.write("deep/er/file", "").parent
    assert load_config(start=inner).report_dir == project.root / "build/cuda-report"
    assert load_config(start=inner, environ={"CUDABUILD_ROOT": str(tmp_path)}).root == tmp_path


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("nvcc_flags = []", "did you mean nvcc-flags"),
        ('rules = { debug-lineinfo = "off" }', "did you mean debug-with-lineinfo"),
        ('[[tool.cudabuild.limits]]\nkernel = "k"\nmax-spills = 1', "did you mean max-spill-bytes"),
        ('[[tool.cudabuild.limits]]\nkernel = "k"\nmin-occupancy = 50', "0.5 for 50%"),
        ('[[tool.cudabuild.extensions]]\nname = "x"', "sources"),
        ('profile = "fast"', "release, lineinfo, debug"),
        ('nvcc-flags = "-O3"', "give a list"),
        ('requires-toolkit = "13.0"', "not a version specifier"),
        ("jobs = 0", "jobs is wrong"),
        ("jobs = ", "not valid TOML"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_bad_toml_names_cause_and_fix(project, toml, message):
    project.settings(toml)
    with pytest.raises(CudabuildError, match=message) as error:
        load_config()
    assert "pyproject.toml" in str(error.value) and "fix: " in str(error.value)


@pytest.mark.parametrize(
    ("name", "value"), [("CHECK", "maybe"), ("JOBS", "many"), ("NVCC_FLAGS", "'-a")]
)
def test_a_bad_variable_is_named(project, name, value):
    with pytest.raises(CudabuildError, match=f"CUDABUILD_{name}"):
        load_config(environ={f"CUDABUILD_{name}": value})


def test_an_unknown_variable_only_warns(project):
    (warning,) = load_config(environ={"CUDABUILD_ARCH": "80"}).warnings
    assert "did you mean CUDABUILD_ARCHS" in warning


def test_toml_as_windows_saves_it(project):
    text = '[tool.cudabuild]\r\nbaseline = "é.json"\r\n'
    (project.root / "pyproject.toml").write_text(text, encoding="utf-8-sig", newline="")
    assert load_config().baseline.name == "é.json"
    (project.root / "pyproject.toml").write_text(text, encoding="utf-16")
    with pytest.raises(CudabuildError, match="save it as UTF-8"):
        load_config()


@pytest.mark.parametrize("name", ["nvcc", "cxx", "forbid", "require"])
def test_flags_as_a_cmake_list(project, name):
    variable = f"CUDABUILD_{name.upper()}_FLAGS"
    given = {variable: "-lineinfo;-DA=1 '-DB=a;-b';-DC=c\\;d"}
    flags = getattr(load_config(defines=given).settings, f"{name}_flags")
    assert flags == ["-lineinfo", "-DA=1", "-DB=a;-b", "-DC=c;d"]
    with pytest.raises(CudabuildError, match="has a ; between flags"):
        load_config(environ=given)
