"""Account for each entry of the baseline: it has a row, it is proven gone, or it is missing.

An entry is gone only if its own compile was seen without it, or its source was deleted. A compile
is seen by its name or, where one side does not name it, by a kernel that only it had.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from cudabuild.analysis.names import IN_ANY_FILE, identity, without_parameters
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import compiled_functions, items
from cudabuild.gate.baseline import Baseline, Entry
from cudabuild.gate.items import Account, Item, Match, Old
from cudabuild.gate.jit import Rivals
from cudabuild.gate.pairing import Pairing
from cudabuild.gate.places import Place, is_jit, module_of, same_modules, toolkit_of
from cudabuild.gate.sections import lent_to, toolkits_by_origin, with_changed_suffixes
from cudabuild.model.report import UNKNOWN, Function, Gap, ObjectInfo, Report

T = TypeVar("T")
_ByArch = dict[str, list[T]]


class Accountant:
    def __init__(
        self,
        baseline: Baseline,
        report: Report,
        rows: Sequence[Function],
        tree: ProjectTree,
        rivals: Rivals,
        *,
        some_sources: bool = False,
        whole: bool = False,
    ) -> None:
        """Only `rows` can be judged. If the build is known to be `whole`, nothing is missing."""
        self._baseline, self._report, self._rows = baseline, report, rows
        self._mentions, self._rivals, self._whole = tree.mentions, rivals, whole
        # A .cu file that was measured alone has no recipe, and is only a part of its module.
        self._builds_modules = report.recipe is not None and not some_sources
        sections = [section for _, _, section in baseline.sections()]
        sources = {source for section in sections for source in section if source[:1] not in "<"}
        # A binary can be judged away from its project, where an absent file proves nothing.
        is_away = report.from_binary and all(map(tree.is_deleted, sources))
        self._is_deleted = (lambda source: False) if is_away else tree.is_deleted
        sound = set(map(id, rows))
        unsound: list[Function | Gap] = [
            *report.unmeasured,
            *(row for row in report.rows if id(row) not in sound),
        ]
        self._doubted = {part.source or module_of(part) for part in unsound} - {""}
        old = {e.target for section in sections for entries in section.values() for e in entries}
        old.update(map(module_of, baseline.unmeasured))
        parts: list[Function | ObjectInfo | Gap] = [
            *report.rows,
            *report.objects,
            *report.unmeasured,
        ]
        new = set(map(module_of, parts))
        self.module_names = same_modules(old, new)
        self._known_modules = set(self.module_names.values())

    def is_doubted(self, place: Place) -> bool:
        """The gate has already said that it cannot judge this."""
        return place.source in self._doubted or place.module in self._doubted

    def accounts(self) -> list[Account]:
        rows, built = self._current()
        before = self._expected(set().union(*built.values()))
        accounts = []
        for compiler in sorted({*before, *(compiler for compiler, _ in built)}):
            olds, news = before[compiler], rows[compiler]
            every = [match.now for each in news.values() for match in each]
            alike = []
            for arch in sorted({*olds, *(arch for each, arch in built if each == compiler)}):
                if compiler == compiled_functions.COMPILER:
                    account = compiled_functions.account(
                        arch, olds, news[arch], self._rivals, self._has_left, self._mentions
                    )
                else:
                    lent = lent_to(arch, olds, [m.now for m in news[arch]], every)
                    expected = [*olds.get(arch, ()), *lent]
                    account = self._account(arch, expected, news[arch], built[compiler, arch])
                alike.append(account)
            accounts += with_changed_suffixes(alike)
        return accounts

    def _current(self) -> tuple[dict[str, _ByArch[Match]], dict[tuple[str, str], set[Place]]]:
        """By JIT compiler, or "" for nvcc, and by arch."""
        rows: dict[str, _ByArch[Match]] = defaultdict(lambda: defaultdict(list))
        built = defaultdict(set)
        now = items.items_of_rows(self._rows, with_code=self._baseline.is_one_build)
        for row, item in zip(self._rows, now, strict=True):
            compiler, arch = _compiler(item.place.toolkit), row.arch or UNKNOWN
            rows[compiler][arch].append(Match(row, item))
            built[compiler, arch].add(item.place)
        with_rows = {(key, place[:3]) for key, places in built.items() for place in places}
        for info in self._report.objects:
            place = Place(toolkit_of(info), info.source or "", module_of(info), "")
            for key in ((_compiler(place.toolkit), arch) for arch in info.archs):
                if (key, place[:3]) not in with_rows:
                    built[key].add(place)
        return rows, built

    def _expected(self, built: set[Place]) -> dict[str, _ByArch[Old]]:
        report = self._report
        has_jit_code = any(is_jit(place.toolkit) for place in built)
        wants_jit = has_jit_code or not (report.from_binary or report.from_log)
        chosen = toolkits_by_origin(self._baseline, built, self.module_names)
        before: dict[str, _ByArch[Old]] = defaultdict(dict)
        for toolkit, archs in self._baseline.toolkits.items():
            for arch, section in archs.items() if wants_jit or not is_jit(toolkit) else ():
                olds = before[_compiler(toolkit)].setdefault(arch, [])
                for source, entries in section.items():
                    for entry in entries or [Entry(name="")]:
                        module = self.module_names.get(entry.target, entry.target)
                        if stands_for := chosen.get((source or module, toolkit)):
                            variant = items.compile_variant(toolkit, entry)
                            place = Place(stands_for, source, module, variant)
                            olds.append(Old(place, entry, toolkit, arch))
        return before

    def _has_left(self, place: Place) -> bool:
        return not self.is_doubted(place) and (self._whole or self._is_deleted(place.source))

    def _account(
        self, arch: str, before: list[Old], rows: list[Match], built: set[Place]
    ) -> Account:
        places = {old.place for old in before}
        seen = self._seen_by_name(places, built)

        def may_move(old: Item, new: Item) -> bool:
            # A kernel cannot have left a compile that was not seen.
            return old.place in seen or self._may_be(old, new, places) or self._left_its_file(old)

        # Match unseen compiles first.
        if len(seen) < len(places):
            before.sort(key=lambda old: old.place in seen)
        olds, now = [_to_pair_on(arch, old) for old in before], [match.now for match in rows]
        pairing = Pairing(olds, now, may_move)
        if unpaired := pairing.unpaired():
            if not self._baseline.is_one_build:
                pairing.prefer(o for o in unpaired if self._is_deleted(olds[o].place.source))
            if len(seen) < len(places):
                seen |= self._seen_by_a_kernel(olds, now, pairing)
        left = (o for o in pairing.unpaired() if olds[o].entry.name)
        pairing.guess(o for o in left if olds[o].place in seen or self._left_its_file(olds[o]))
        matches = [
            Match(match.row, match.now, before[link.old], link.kinship) if link else match
            for match, link in zip(rows, pairing.links, strict=True)
        ]
        if rows and is_jit(rows[0].now.place.toolkit):
            matches = list(map(self._rivals.after_a_change_of_mind, matches))
        account = Account(arch, built, before, self._with_copies(matches), [], [], [])
        free = set(pairing.unpaired())
        for o, old in enumerate(before):
            if old.arch != arch:
                continue
            if o not in free:
                account.answered.append(old)
            elif self._cannot_be_shown(old) or (
                old.place in seen and not self._lost_only_this_arch(old, arch)
            ):
                account.gone.append(old)
            else:
                account.missing.append(old)
        return account

    def _left_its_file(self, old: Item) -> bool:
        """No build lists a Python file's kernels, but the file shows which it no longer has."""
        place = old.place
        return is_jit(place.toolkit) and not self._mentions(place.source, old.name.leaf)

    def _seen_by_name(self, places: set[Place], built: set[Place]) -> set[Place]:
        compiles = Counter(place[:2] for place in places)
        sources = {place[:2] for place in built if place.source and not is_jit(place.toolkit)}
        modules = {p.module for p in built if not p.source or self._builds_modules}

        def is_seen(place: Place) -> bool:
            if not place.source:
                return bool(place.module) and place.module in modules
            # The only compile of a source is the same one under any name.
            is_built = place in built or (compiles[place[:2]] == 1 and place[:2] in sources)
            return is_built or self._is_deleted(place.source)

        return {p for p in places if not self.is_doubted(p) and (self._whole or is_seen(p))}

    def _may_be(self, before: Item, now: Item, known: set[Place]) -> bool:
        """Whether these can be from one compile, under two names."""
        old, new = before.place, now.place
        if old.has_source and new.has_source:
            is_that_kernel = not is_jit(old.toolkit) or before.family == now.family
            return old.source == new.source and new not in known and is_that_kernel
        is_named = not self._known_modules.isdisjoint((old.module, new.module))
        is_another_module = new.module != old.module and is_named
        # A static library's kernels turn up in the modules that link it.
        is_linked_in = bool(old.source) and _plain_name(before) == _plain_name(now)
        return is_linked_in or not old.module or not is_another_module

    def _seen_by_a_kernel(self, olds: list[Item], now: list[Item], pairing: Pairing) -> set[Place]:
        """A shared kernel does not prove which source was built, unless its module has them all."""
        names = list(map(_plain_name, olds))
        holders = defaultdict(set)
        for name, old in zip(names, olds, strict=True):
            holders[name].add(old.place)
        short = {(names[o], olds[o].place.module) for o in pairing.unpaired()}
        seen = set()
        for new, partner in zip(now, pairing.partners(), strict=True):
            if partner is None:
                continue
            (place, entry), name = olds[partner], names[partner]
            is_telling = len(holders[name]) == 1 or (
                place.module
                and place.module == new.place.module
                and (name, place.module) not in short
            )
            # One source cannot show that a whole module was built, and a log shows nothing.
            is_enough = place.is_part_of_a_module or not new.place.is_part_of_a_module
            if (
                is_telling
                and is_enough
                and new.place.origin
                and not entry.name.endswith(IN_ANY_FILE)
                and not self.is_doubted(place)
            ):
                seen.add(place)
        return seen

    def _lost_only_this_arch(self, old: Old, arch: str) -> bool:
        """A module has many sources, and one of them may lack an arch that the others have."""
        if old.place.source or self._whole:
            return False
        archs = self._archs_by_kernel.get((old.place.module, old.entry.name))
        return archs is not None and arch not in archs

    @cached_property
    def _archs_by_kernel(self) -> dict[tuple[str, str], set[str | None]]:
        archs = defaultdict(set)
        for row in self._report.kernels:
            archs[module_of(row), identity(row.name)].add(row.arch)
        return archs

    def _cannot_be_shown(self, old: Old) -> bool:
        """A device link drops what nothing uses, and only a build lists a source with no kernel."""
        entry, report = old.entry, self._report
        if not entry.name:
            return report.from_binary or report.from_log
        return report.from_binary and (
            entry.discarded or (entry.function and bool(old.place.source))
        )

    def _with_copies(self, matches: list[Match]) -> list[Match]:
        """One compile can ship in several files: for several Pythons, or from a static library."""
        extra = [n for n, m in enumerate(matches) if m.kinship != "same" and m.now.place.is_binary]
        names = {matches[n].now.entry.name for n in extra}
        originals, used = defaultdict(list), set()
        for match in matches if extra else ():
            if match.kinship == "same" and match.now.entry.name in names:
                originals[match.now.entry.name].append(match)
                used.add((id(match.before), match.row.source, match.row.target))
        for index in extra:
            row, now = matches[index][:2]
            alike = sorted(
                originals[now.entry.name], key=lambda m: m.row.code_hash != row.code_hash
            )
            for original in alike:
                old = original.before
                assert old
                is_linked_in = old.place.source and old.place.module not in self._known_modules
                is_copy = original.now.place.module == now.place.module or (
                    is_linked_in and row.code_hash and row.code_hash == original.row.code_hash
                )
                if is_copy and (use := (id(old), row.source, row.target)) not in used:
                    used.add(use)
                    matches[index] = Match(row, now, old, "same")
                    break
        return matches


def _to_pair_on(arch: str, old: Old) -> Item:
    """The same source gives other code for another arch or toolkit, so figures must tell."""
    if (old.arch, old.toolkit) != (arch, old.place.toolkit) and old.item.code:
        return Item(old.place, replace(old.entry, code_hash=None))
    return Item(old.place, old.entry)


def _plain_name(item: Item) -> str:
    return without_parameters(item.entry.name)


def _compiler(toolkit: str) -> str:
    return toolkit if is_jit(toolkit) else ""
