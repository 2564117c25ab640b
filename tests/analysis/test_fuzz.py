"""Our parsers answer or refuse; they never crash. `--hypothesis-profile fuzz` digs deeper."""

import contextlib
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import DATA

from cudabuild._util.errors import CudabuildError
from cudabuild.analysis import completion, names, patterns
from cudabuild.analysis.logs import read_log
from cudabuild.analysis.occupancy import with_occupancy
from cudabuild.flags import policy
from cudabuild.flags.command import parse_command
from cudabuild.flags.options import NVCC
from cudabuild.render import markdown, text
from cudabuild.render.labels import labels
from cudabuild.settings.config import args_from
from cudabuild.settings.model import Settings
from cudabuild.toolchain.archs import parse_arch
from cudabuild.toolchain.trace import parse_trace

pytestmark = pytest.mark.matrix

LINES = sorted({x for path in (DATA / "logs").glob("*.log") for x in path.read_text().splitlines()})
SYMBOLS = sorted({x.split()[-1] for x in LINES if "Function properties for _" in x})


def mutated(samples, alphabet):
    def splice(sample, start, length, insert):
        start %= len(sample) + 1
        return sample[:start] + insert + sample[start + length :]

    parts = (
        st.sampled_from(samples),
        st.integers(0, 999),
        st.integers(0, 9),
        st.text(alphabet, max_size=5),
    )
    return st.sampled_from(samples) | st.builds(splice, *parts)


@given(st.lists(mutated(LINES, "0123456789-+'\" ,[]#$\x1b"), max_size=25))
def test_compiler_output(lines):
    report = with_occupancy(read_log(io.BytesIO("\n".join(lines).encode()), "log"), Settings())
    assert report.rows or not report.complete
    assert text.report(report) and markdown.report(report)
    assert len(parse_trace(lines).assemblies) <= sum("ptxas" in line for line in lines)


@given(st.lists(mutated(sorted(NVCC), "-=, \"'\\Gg3"), max_size=6))
def test_nvccs_command_line(words):
    with contextlib.suppress(CudabuildError):
        command = parse_command(args_from("fuzz", *words), environ={})
        for rule in policy.RULES:
            list(rule(command, Settings(forbid_flags=words[:2], require_flags=words[2:3])))
        if not any(character in word for word in words for character in " ,"):
            assert command.argv == words


@given(mutated(["80", "sm_90a", "12.0+PTX", "100f-virtual"], "0123456789.af-+_ ٣"))
def test_archs(word):
    with contextlib.suppress(CudabuildError):
        arch = parse_arch(word, "fuzz")
        assert parse_arch(str(arch), "fuzz") == arch


@given(mutated(SYMBOLS, "0123456789_$EINSZT"), st.text("*(<k ", max_size=6), st.integers(10, 99))
def test_names(symbol, pattern, width):
    name = names.readable(names.stable_mangled(symbol))
    assert len(labels([name], width)[name]) <= width
    assert name.endswith(names.without_return_type(name))
    assert patterns.matches("*", name)
    assert not patterns.matches(f"{pattern}?", name)  # only * is special


@given(st.binary(max_size=20) | st.binary(min_size=44, max_size=200))
@example(b"\xff" * 44)  # a section table past any address
def test_noise_behind_a_cubins_header_names_no_kernel(rest):
    image = b"\x7fELF\x02\x01" + bytes(12) + b"\xbe\x00" + rest
    assert completion.Compiled(image).launch_bounds == {}
    assert completion.registered_names(image) == []
