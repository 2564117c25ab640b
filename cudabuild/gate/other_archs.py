"""A kernel on a new or changed arch is held to itself on the nearest arch that the baseline has."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from cudabuild.gate.items import Account, Item, Old
from cudabuild.toolchain.archs import arch_order


def is_same_gpu(one: str, other: str) -> bool:
    """As sm_90 and sm_90a are."""
    return arch_order(one)[0] == arch_order(other)[0]


def nearest_first(archs: Iterable[str], arch: str) -> list[str]:
    """Code for a GPU usually follows that of its generation, and else of the one before."""
    wanted = arch_order(arch)[0]

    def remoteness(other: str) -> tuple[object, ...]:
        number = arch_order(other)[0]
        return number != wanted, number // 10 != wanted // 10, number > wanted, abs(number - wanted)

    return sorted(sorted(set(archs) - {arch}), key=remoteness)


def lent_to(
    arch: str, before: Mapping[str, Sequence[Old]], now: Sequence[Item], anywhere: Sequence[Item]
) -> list[Old]:
    """The entries that other archs have for what `arch` lacks. `now` are its rows, among all."""
    own = before.get(arch, ())
    if not now or len(before.keys() - {arch}) == 0:
        return []
    names, own_names = [item.entry.name for item in now], [old.entry.name for old in own]
    if names == own_names or not (lacking := Counter(names) - Counter(own_names)):
        return []
    names_anywhere = {item.entry.name for item in anywhere}
    elsewhere = {item.place.origin for item in anywhere} - {item.place.origin for item in now}
    known = {(old.place[1:], old.entry.name) for old in own}

    def is_needed(old: Old) -> bool:
        name = old.entry.name
        if name in names_anywhere:
            return name in lacking
        return bool(name) and old.place.origin not in elsewhere  # perhaps renamed

    lent: list[Old] = []
    for other in nearest_first(before, arch):
        offered = [o for o in before[other] if (o.place[1:], o.entry.name) not in known]
        lent += filter(is_needed, offered)
        known.update((old.place[1:], old.entry.name) for old in offered)
    return lent


def with_changed_suffixes(accounts: Sequence[Account]) -> list[Account]:
    """What went from sm_90a to sm_90 was replaced, and is not missing."""
    taken, moved = set(), set()
    for account in accounts if any(each.gone or each.missing for each in accounts) else ():
        own = {old.place[1:] for old in account.expected if old.arch == account.arch}
        gpu = arch_order(account.arch)[0]
        moved |= {(gpu, place[1:]) for place in account.built if place[1:] not in own}
        for old in (match.before for match in account.matches if match.before):
            if old.arch != account.arch and is_same_gpu(old.arch, account.arch):
                taken.add(id(old))
                moved |= {(gpu, old.place[1:])} if old.place[1:] not in own else set()

    def settled(account: Account) -> Account:
        gpu = arch_order(account.arch)[0]
        replaced = [old for old in (*account.gone, *account.missing) if id(old) in taken]
        gone, missing = (
            [old for old in olds if id(old) not in taken]
            for olds in (account.gone, account.missing)
        )
        return account._replace(
            answered=account.answered + replaced,
            gone=gone + [old for old in missing if (gpu, old.place[1:]) in moved],
            missing=[old for old in missing if (gpu, old.place[1:]) not in moved],
        )

    return list(map(settled, accounts))
