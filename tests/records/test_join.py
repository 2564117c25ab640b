"""The rule for which code counts, in tables. A note is written as `source:code>output`."""

import pytest
from msgspec.structs import replace

from cudabuild.model.records import CODE_HASH, Block, Figures, Record, Replay
from cudabuild.model.report import ObjectInfo
from cudabuild.records.join import Evidence, join
from cudabuild.records.manifests import FinishedFile, Stale
from cudabuild.records.notes import Note, WrappedCall
from cudabuild.records.runs import still_unfiled


def record_of(source, code, output, **fields):
    kernels = [Block("k", fields={CODE_HASH: int(code)})] if code else []
    folder, _, name = f"/p/{output}".rpartition("/")
    return Record(
        kind="compile" if source else "link",
        info=ObjectInfo(source=source or None, archs=["sm_80"]),
        output=f"{folder}/{name}",
        output_digest=f"object of {source} {code}" if source else "",
        fatbin=f"fatbin {code}",
        figures=[Figures(arch="sm_80", kernels=kernels)],
        replay=Replay(nvcc="nvcc", root="/p", cwd=folder, source=source, flags=[]),
        **fields,
    )


def notes_of(text):
    """Later ones are newer. With no output, it is a setuptools build's. A link lists its objects."""
    notes = {}
    for time, key in enumerate(text.split()):
        source, _, rest = key.partition(":")
        code, _, output = rest.partition(">")
        members = [f"object of {m.replace('=', ' ')}" for m in source[1:].split("+")]
        fields = {"linked_digests": members} if source.startswith("+") else {}
        notes[key] = Note(
            record=record_of("" if fields else source, code, output, **fields),
            origin="call" if output else "build",
            call=WrappedCall(output=output, time=time, command="make") if output else None,
        )
    return notes


def joined(notes, files, stale="", deleted="", **lists):
    notes = notes_of(notes)
    reasons = {key: Stale("edited") for key in stale.split()}
    reasons |= {key: Stale("deleted", is_deleted=True) for key in deleted.split()}
    held = [FinishedFile(path, "", [f"fatbin {c}" for c in codes]) for path, codes in files.items()]
    lists = {name: keys.split() for name, keys in lists.items()}
    result = join(Evidence(notes, reasons.get, held, **lists))
    return tuple(" ".join(sorted(keys)) for keys in (result.current, result.outdated, result.old))


CASES = {
    "a file's code counts, with no compile in the last build": (
        {"notes": "a:1>a.o", "files": {"lib.so": "1"}},
        ("a:1>a.o", "", ""),
    ),
    "the last build's compile counts, with no file": (
        {"notes": "a:1>a.o b:2>b.o", "files": {}, "compiled": "a:1>a.o"},
        ("a:1>a.o", "", ""),
    ),
    "variants count while files hold them": (
        {"notes": "a:1>a.o a:2>a.o a:3>a.o", "files": {"big.a": "1", "a.o": "3"}},
        ("a:1>a.o a:3>a.o", "", ""),
    ),
    "an edited source that nothing compiled again": (
        {"notes": "a:1>a.o b:2>b.o", "files": {"lib.so": "12"}, "stale": "a:1>a.o"},
        ("b:2>b.o", "a:1>a.o", ""),
    ),
    "the same, where only the last build has it": (
        {"notes": "a:1>a.o", "files": {}, "stale": "a:1>a.o", "compiled": "a:1>a.o"},
        ("", "a:1>a.o", ""),
    ),
    "an archive with an older compile": (
        {"notes": "a:1>a.o a:2>a.o", "files": {"lib.a": "1", "a.o": "2"}, "stale": "a:1>a.o"},
        ("a:2>a.o", "", "a:1>a.o"),
    ),
    "an older compile that no file holds": (
        {"notes": "a:1>a.o a:2>a.o", "files": {"a.o": "2"}, "stale": "a:1>a.o"},
        ("a:2>a.o", "", ""),
    ),
    "a deleted source's library": (
        {"notes": "x:1>x.o", "files": {"b.so": "1"}, "deleted": "x:1>x.o"},
        ("", "", "x:1>x.o"),
    ),
    "an edit that left the code as it was": (
        {"notes": "a:1>old/a.o a:1>a.o", "files": {"old/a.o": "1", "a.o": "1"}, "stale": "a:1>old/a.o"},
        ("a:1>a.o", "", ""),
    ),
    "another source with the same code proves nothing": (
        {"notes": "a:1>a.o b:1>b.o", "files": {"b.o": "1", "lib.so": "11"}, "stale": "a:1>a.o"},
        ("b:1>b.o", "a:1>a.o", ""),
    ),
    "and is no evidence that a source is still built": (
        {"notes": "a:1>a.o b:1>b.o", "files": {"b.o": "1", "lib.so": "1"}, "stale": "a:1>a.o"},
        ("b:1>b.o", "", ""),
    ),
    "two sources in turn wrote the same file": (
        {"notes": "tmp1:1>k.o tmp2:1>k.o", "files": {"k.o": "1"}},
        ("tmp2:1>k.o", "", ""),
    ),
    "the same compile in two build folders counts once": (
        {"notes": "a:1>one/a.o a:1>two/a.o", "files": {"one/a.o": "1", "two/a.o": "1"}},
        ("a:1>two/a.o", "", ""),
    ),
    "the same code for two programs counts twice": (
        {"notes": "a:1>x.o a:1>y.o", "files": {"x.o": "1", "y.o": "1"}},
        ("a:1>x.o a:1>y.o", "", ""),
    ),
    "a call's object adds nothing to a setuptools build's": (
        {"notes": "a:1 a:1>a.o", "files": {"a.o": "1"}, "compiled": "a:1"},
        ("a:1", "", ""),
    ),
    "a compile in a temporary folder outlives a later run": (
        {"notes": "a:1>tmp/a.o b:2>b.o", "files": {"b.o": "2"}, "unfiled": "a:1>tmp/a.o"},
        ("a:1>tmp/a.o b:2>b.o", "", ""),
    ),
    "until its source has another": (
        {"notes": "a:1>tmp/a.o a:2>a.o", "files": {"a.o": "2"}, "unfiled": "a:1>tmp/a.o"},
        ("a:2>a.o", "", ""),
    ),
    "deleting a file is enough": (
        {"notes": "a:1>a.o b:2>b.o", "files": {"b.o": "2"}, "stale": "a:1>a.o", "removed": "a:1>a.o"},
        ("b:2>b.o", "", ""),
    ),
    "but cleaning the tree hides no edit": (
        {"notes": "a:1>a.o b:2>b.o", "files": {}, "stale": "a:1>a.o", "removed": "a:1>a.o b:2>b.o"},
        ("b:2>b.o", "a:1>a.o", ""),
    ),
    "a link is as old as any of its objects": (
        {
            "notes": "a:1>a.o b:2>b.o +a=1+b=2:8>old a:3>a.o +a=3+b=2:9>new",
            "files": {"old": "128", "new": "329"},
            "stale": "a:1>a.o",
        },
        ("+a=3+b=2:9>new a:3>a.o b:2>b.o", "", "+a=1+b=2:8>old a:1>a.o"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("evidence, expected", CASES.values(), ids=CASES)
def test_current_outdated_and_old(evidence, expected):
    assert joined(**evidence) == expected


def test_code_that_was_read_finds_its_compile_under_another_hash():
    notes = notes_of("a:1>a.o a:2>a.o")
    read = record_of("", "1", "app")
    notes["read"] = Note(record=replace(read, fatbin="packed again"), origin="file")
    result = join(Evidence(notes, {}.get, [FinishedFile("app", "", ["packed again"])]))
    assert (result.current, result.holders) == (["a:1>a.o"], {"a:1>a.o": ["app"]})


INSTALLED = "a:1>t/a.o +a=1:9>t/m.so"


@pytest.mark.parametrize(
    "compiled, held, command, has_folder, expected",
    [
        ("", "", None, False, INSTALLED),
        ("b:3>b.o", "b:3>b.o", "other", False, INSTALLED),
        ("a:2>u/a.o", "a:2>u/a.o", "a benchmark", False, INSTALLED),
        ("a:2>u/a.o", "", "another install", False, "a:2>u/a.o"),
        ("b:3>b.o", "", "make", False, "b:3>b.o"),
        ("b:3>b.o", "", "make", True, f"b:3>b.o {INSTALLED}"),
        ("", "a:1>t/a.o", None, False, ""),
    ],
)
def test_a_compile_with_no_file_stays_until_its_build_is_repeated(
    compiled, held, command, has_folder, expected
):
    notes = notes_of(f"{INSTALLED} a:2>u/a.o b:3>b.o")
    lists = (text.split() for text in (compiled, INSTALLED, held))
    assert still_unfiled(notes, *lists, command, lambda _: has_folder) == expected.split()
