"""The host compiler's stage, split so that new device code needs only the assembler.

The device code enters the host's source through one asm block. The source is compiled to assembly
with a placeholder there, which is then replaced by the real data.
"""

import os
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.paths import is_within
from cudabuild.compilers.stages.plan import STEM, Stage, StagePlan
from cudabuild.compilers.stages.runner import Runner
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.fingerprint import Fingerprint, why_stale
from cudabuild.toolchain.trace import words_of

_DATA = re.compile(rb'(?:^"\.quad [0-9a-fx, ]*\\n"\n)+', re.MULTILINE)
_SIZE = re.compile(rb"fatbinData\[\d+\]")
_PLACEHOLDER = b".cudabuild_device_code"
# Flags that neither write a file of their own, nor put the data's size or a line into the object.
_HARMLESS = re.compile(
    r"-(?:[DUIOm]|isystem|iquote|idirafter|include|imacros|std=|W(?![ap],)|w$|c$|x$|o$|pthread$"
    r"|pipe$|pedantic|g0$|B|-sysroot|isysroot|nostdinc"
    r"|f(?:PI[CE]$|pi[ce]$|no-|visibility|openmp$|diagnostics-(?:color|show)|message-length|max-errors"
    r"|(?:function|data)-sections|stack-(?:protector|clash)|cf-protection|exceptions|rtti|wrapv"
    r"|fast-math|fp-contract|unroll|tree-|omit-frame|strict-|permissive|(?:un)?signed-char"
    r"|template-|random-seed|constexpr-|abi-version|merge-|asynchronous-unwind))"
)
_ONLY_PREPROCESS = ("-D", "-U", "-I")
_CONDITIONAL = re.compile(rb"\n#[ \t]*(if 0(?=\n)|if|el|endif)")
_MARKER = re.compile(rb"\n# \d+[^\n]*")
_FILE_MARKER = re.compile(rb'\n# \d+ "[^\n]*"([ \d]*)(?=\n)')
_BLANK_LINES = re.compile(rb"\n\n+")
_ASKS_FOR_ITS_PLACE = re.compile(rb"__builtin_(?:LINE|FILE|COLUMN|source_location)")
# Its content could look like a marker or a blank line.
_RAW_STRING_OF_LINES = re.compile(rb'R"([^ ()\\\n"]{0,16})\((?:(?!\)\1").)*\n')


class HostSide:
    def __init__(self, plan: StagePlan, runner: Runner) -> None:
        self._plan, self._runner = plan, runner
        self._folder = os.path.dirname(plan.host_source)
        self._assembly = f"{self._folder}/{STEM}.s"
        self._template: bytes | None = None

    def why_whole(self) -> str | None:
        if not self._plan.is_gcc:
            return "the host compiler is not gcc"
        flags = (word for word in words_of(self._plan.host.text) if word.startswith(("-", "@")))
        return next((f"the host side has {f}" for f in flags if not _HARMLESS.match(f)), None)

    def compile_to_assembly(self) -> None:
        """Needs the front ends' results, and no machine code."""
        plan, runner = self._plan, self._runner
        if self.why_whole() or not self._write_template():
            return
        stub = runner.path(plan.last_device.stub).read_bytes()
        own_stub = f"{self._folder}/{os.path.basename(plan.last_device.stub)}"
        runner.path(own_stub).write_bytes(_renamed(stub, plan.last_device.stub, own_stub))
        stage, listing = (
            self._variant("host compiler", "-S", self._assembly),
            f"{self._folder}/headers.d",
        )
        then, source = runner.last(stage.name), runner.path(plan.host_source).read_bytes()

        def asked(flags: list[str], headers: Iterable[str], said: str) -> Fingerprint:
            # Messages name lines, so a run that gave any must have had the same ones.
            code = code_digest(source, stub + (self._template or b""), with_places=bool(said))
            made = runner.asked(flags, list(headers))
            outputs = runner.digests(stage.outputs)
            return replace(made, settings=made.settings | {"the code": code}, outputs=outputs)

        if then:
            now = asked(then.fingerprint.flags, then.fingerprint.inputs, then.said[0].output)
            if not why_stale(then.fingerprint, now) and self._amount_to_the_same(
                now.flags[0], stage.text
            ):
                runner.reuse(stage, then.said[0])
                return
        runner.forget(stage.name)
        said = runner.run(stage._replace(text=f'{stage.text} -MD -MF "{listing}"'))
        read = read_depfile(listing, str(runner.path(".")))
        headers = [path for path in read if not is_within(path, runner.path(self._folder))]
        runner.remember(stage.name, asked([stage.text], headers, said.output), [said])

    def _amount_to_the_same(self, *commands: str) -> bool:
        """A new arch changes two macros, which the host side may never look at."""
        if len(set(commands)) == 1:
            return True
        rest = {
            tuple(w for w in words_of(c) if not w.startswith(_ONLY_PREPROCESS)) for c in commands
        }
        if len(rest) > 1:
            return False
        expanded = f"{self._folder}/expanded.ii"
        digests: set[str] = set()
        for command in commands:
            text = command.replace(" -S ", " -E ", 1).replace(
                f'"{self._assembly}"', f'"{expanded}"'
            )
            if self._runner.attempt(
                Stage("preprocess host side", text, 0, outputs=[expanded])
            ).status:
                return False
            digests.update(self._runner.digests([expanded]).values())
        return len(digests) == 1

    def finish(self) -> None:
        """Once the fatbin exists."""
        plan, runner = self._plan, self._runner
        embedded = runner.path(plan.fatbin_source).read_bytes()
        if self._template and self._template == _as_template(embedded) and self._assemble(embedded):
            return
        ours, theirs = (_stem(path) for path in (plan.host_source, plan.planned_host_source))
        source = runner.path(plan.host_source).read_bytes()
        runner.path(plan.planned_host_source).write_bytes(_renamed(source, ours, theirs))
        device = plan.last_device
        stub = _renamed(runner.path(device.stub).read_bytes(), device.stub, device.planned_stub)
        runner.path(device.planned_stub).write_bytes(stub)
        runner.run(plan.host)

    def _write_template(self) -> bool:
        """From a fatbin with no code in it, which takes no time to make."""
        plan, runner = self._plan, self._runner
        path = f"{self._folder}/{os.path.basename(plan.fatbin_source)}"
        text = re.sub(r'"--image\d*=[^"]*"', "", plan.fatbinary.text)
        text = text.replace(f'"{plan.fatbin_source}"', f'"{path}"')
        text = text.replace(f'"{plan.fatbin}"', f'"{self._folder}/empty.fatbin"')
        if runner.attempt(Stage("fatbinary template", text, 0, outputs=[path])).status:
            return False
        self._template = _as_template(runner.path(path).read_bytes())
        runner.path(path).write_bytes(self._template)
        return self._template.count(_PLACEHOLDER) == 1

    def _assemble(self, embedded: bytes) -> bool:
        plan, runner = self._plan, self._runner
        data = b"".join(_DATA.findall(embedded)).replace(b'\\n"', b"").replace(b'"', b"")
        assembly = runner.path(self._assembly).read_bytes()
        if assembly.count(_PLACEHOLDER) != 1:
            return False
        ours, theirs = (_stem(path) for path in (plan.host_source, plan.planned_host_source))
        # gcc writes the file's name as it is, and makes a symbol of it too.
        assembly = _renamed(assembly, f'\t.file\t"{ours}', f'\t.file\t"{theirs}')
        assembly = _renamed(assembly, ours, re.sub(r"[^\w.]", "_", theirs, flags=re.ASCII))
        whole = f"{self._folder}/whole.s"
        runner.path(whole).write_bytes(assembly.replace(_PLACEHOLDER, data))
        text = plan.host.text.replace(" -x c++ ", " -x assembler ", 1)
        text = text.replace(f'"{plan.planned_host_source}"', f'"{whole}"')
        finished = runner.attempt(Stage("assembler", text, 0))
        runner.path(whole).unlink()
        return not finished.status and not finished.output

    def _variant(self, name: str, phase: str, output: str) -> Stage:
        plan = self._plan
        flags = plan.host.text.rpartition(f'"{plan.planned_host_source}"')[0]
        text = flags.replace(" -c ", f" {phase} ", 1) + f'"{plan.host_source}" -o "{output}"'
        return Stage(name, text, plan.host.position, outputs=[output])


def _as_template(embedded: bytes) -> bytes:
    line = b'"' + _PLACEHOLDER + b'\\n"\n'
    return _SIZE.sub(b"fatbinData[2]", _DATA.sub(lambda _: line, embedded))


def _stem(path: str) -> str:
    return os.path.basename(path).removesuffix("cpp")


def _renamed(text: bytes, old: str, new: str) -> bytes:
    return text.replace(os.fsencode(old), os.fsencode(new))


def code_digest(source: bytes, stub: bytes, *, with_places: bool) -> str:
    """What the host compiler makes of cudafe++'s output, as a hash that a kernel's body is not in.

    Line numbers count `with_places`, or if the code asks for them.
    """
    if _RAW_STRING_OF_LINES.search(source):
        return files.bytes_digest(source + stub)
    live = b"".join(_live_parts(source))
    if not with_places and not _ASKS_FOR_ITS_PLACE.search(live):
        live = _BLANK_LINES.sub(b"\n", _MARKER.sub(b"", _with_system_headers_marked(live)))
    # A kernel's stub ends on the line where the kernel does.
    return files.bytes_digest(
        live + re.sub(rb"\s*\}", b"}", stub if with_places else _MARKER.sub(b"", stub))
    )


def _live_parts(source: bytes) -> Iterator[bytes]:
    """cudafe++ leaves device code in the file, between `#if 0` and `#endif`."""
    position = depth = opened = 0
    for match in _CONDITIONAL.finditer(source):
        kind = match[1]
        if not depth:
            depth, opened = int(kind == b"if 0"), match.start()
        elif kind == b"el" and depth == 1:
            depth = 0
        elif not (depth := depth + {b"endif": -1, b"el": 0}.get(kind, 1)):
            yield source[position:opened]
            position = match.end()
            if not _MARKER.match(source, position):
                yield b"\n" * source.count(b"\n", opened, position)
    yield source[position:]


def _with_system_headers_marked(code: bytes) -> bytes:
    """The compiler gives no warning inside them, so their bounds are part of the code."""
    flags = b""

    def change(marker: re.Match[bytes]) -> bytes:
        nonlocal flags
        before, flags = flags, marker[1]
        return b"" if flags == before else b"\n#flags" + flags

    return _FILE_MARKER.sub(change, code)
