"""Which edits to Python code outdate the saved constants of a Triton kernel."""

from types import SimpleNamespace

import pytest

from cudabuild.integrations.jit.hooks import launch_sites, sources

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


def fingerprint(folder, monkeypatch, old="", new=""):
    for name, text in FILES.items():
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
    return launch_sites.fingerprint(path, "k", kernel)[0]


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
    before = fingerprint(tmp_path / "a", monkeypatch)
    assert (fingerprint(tmp_path / "b", monkeypatch, old, new) != before) == outdates
