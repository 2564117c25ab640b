"""Which edits to Python code outdate the saved constants of a Triton kernel."""

from types import SimpleNamespace

import pytest

from cudabuild.integrations.jit.hooks import launch_sites, sources
from cudabuild.integrations.jit.hooks.triton_options import tuned_names

FILES = {
    "pkg/config.py": "SIZE = 128\nOTHER = 1\ndef rounded(n):\n    return n + 7\n",
    "pkg/ops.py": """
from . import config
from pkg.config import SIZE
MOST = 256

@triton.autotune([triton.Config({"TILE": 8})], ["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % 2})
@triton.jit
def k(x, BLOCK):
    body(1)

def launch(x, least=16):
    scale = 2.0
    block = min(MOST, SIZE, least, config.rounded(3))
    if x.size > 100:
        block = 64
    more = {}
    more["num_warps"] = 4
    for stages in (2, 3):
        k[(x.size,)](x * scale, block, num_stages=stages, **more)
""",
}


def fingerprint(folder, monkeypatch, old="", new="", files=FILES, launched_as="k"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace(old, new))
    monkeypatch.setattr(sources, "root", lambda: str(folder))
    path = str(folder / "pkg/ops.py")
    names = enumerate(["x", "BLOCK"])
    kernel = SimpleNamespace(
        __name__="k",
        params=[
            SimpleNamespace(num=n, name=name, is_constexpr=name.isupper()) for n, name in names
        ],
        fn=SimpleNamespace(__code__=SimpleNamespace(co_filename=path)),
    )
    return launch_sites.fingerprint(path, launched_as, kernel)


@pytest.mark.parametrize(
    ("old", "new", "outdates"),
    [
        ("% 2", "% 4", True),
        ("SIZE = 128", "SIZE = 8192", True),
        ("n + 7", "n * 7", True),
        ("least=16", "least=32", True),
        ("MOST = 256", "MOST = 512", True),
        ("> 100", "< 100", True),
        ("(2, 3)", "(2, 5)", True),
        ('"] = 4', '"] = 1', True),
        ("    more = {}", "    more = {}\n    k[(1,)](x, 4096)", True),
        ("body(1)", "body(2)", False),
        ('"TILE": 8', '"TILE": 16', False),
        ("scale = 2.0", "scale = 3.0  # a value that is passed at run time", False),
        ("OTHER = 1", "OTHER = 2", False),
        ("(x.size,)", "(2 * x.size,)", False),
    ],
)
def test_only_what_can_reach_a_constant_counts(tmp_path, monkeypatch, old, new, outdates):
    assert any(old in text for text in FILES.values())
    before = fingerprint(tmp_path / "a", monkeypatch).full
    assert (fingerprint(tmp_path / "b", monkeypatch, old, new).full != before) == outdates


LAUNCH = "k[(1,)](x, BLOCK=%s)"


@pytest.mark.parametrize(
    "code",
    [
        f"class M:\n def __init__(self): self.b = 128\n def f(self): {LAUNCH % 'self.b'}",
        f"class M:\n B = 128\n def f(self): {LAUNCH % 'self.B'}",
        f"class M:\n def b(self): return 128\n def f(self): {LAUNCH % 'self.b()'}",
        f"from .config import Base\nclass M(Base):\n def f(self): {LAUNCH % 'self.b'}",
        f"class Sizes:\n b: int = 128\ndef f(sizes): {LAUNCH % 'sizes.b'}",
        f"import pkg.config\n{LAUNCH % 'pkg.config.SIZE'}",
        f"from pkg.config import *\n{LAUNCH % 'SIZE'}",
        f"from pkg import SIZE\n{LAUNCH % 'SIZE'}",
        f"from . import config\n{LAUNCH % 'getattr(config, name)'}",
        f"if x == 128: {LAUNCH % 1}",
        f"match x:\n case 128: b = 1\n case _: b = 2\n{LAUNCH % 'b'}",
        f"if b := 128: pass\n{LAUNCH % 'b'}",
        f"with sized(128) as b: {LAUNCH % 'b'}",
        f"b = 1\ndef start():\n global b\n b = 128\ndef f(): {LAUNCH % 'b'}",
        LAUNCH % "json.load(open(HERE / 'sizes.json'))",
        "launch = partial(k[(1,)], BLOCK=128)",
        f"@triton.jit(debug=128)\ndef k(x, BLOCK): pass\n{LAUNCH % 1}",
    ],
)
def test_a_constant_is_followed_beyond_plain_names(tmp_path, monkeypatch, code):
    files = {
        "pkg/__init__.py": "from .config import *",
        "pkg/config.py": "SIZE = 128\nclass Base:\n b = 128",
        "pkg/sizes.json": "128",
        "pkg/ops.py": f"{code}\n# note",
    }
    before, edited, commented = (
        fingerprint(tmp_path / new, monkeypatch, old, new, files).full
        for old, new in [("note", "note"), ("128", "256"), ("note", "other")]
    )
    assert before == commented != edited


def test_values_that_swap_their_branches_are_a_change(tmp_path, monkeypatch):
    files = {"pkg/ops.py": f"if x: b = 1\nelse: b = 2\n{LAUNCH % 'b'}"}
    before = fingerprint(tmp_path / "a", monkeypatch, files=files)
    after = fingerprint(tmp_path / "b", monkeypatch, "1\nelse: b = 2", "2\nelse: b = 1", files)
    assert before.full != after.full


def test_the_fingerprint_in_a_file_of_an_earlier_release_still_holds(tmp_path, monkeypatch):
    assert fingerprint(tmp_path, monkeypatch).of_names == "392492d016d22095868c"


def padded(arguments):
    return arguments["TILE"]


def test_a_heuristic_is_derived_if_anything_it_calls_reads_a_tuned_name(monkeypatch):
    monkeypatch.setattr(sources, "project_file", lambda path: path)
    key = "TILE"
    rules = {"A": lambda a: padded(a), "B": lambda a: a[key], "EVEN": lambda a: a["n"] % 2}
    heuristics = SimpleNamespace(values=rules, fn=SimpleNamespace(params=[]))
    tuner = SimpleNamespace(configs=[SimpleNamespace(all_kwargs=lambda: {key: 8})], fn=heuristics)
    assert tuned_names(tuner) == {"num_warps", "TILE", "A", "B"}
