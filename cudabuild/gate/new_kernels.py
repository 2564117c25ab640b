"""A new kernel is held to the baseline's kernels of its own file, or else to a clean kernel."""

from collections.abc import Iterator
from functools import cached_property

from cudabuild.gate import slowdowns
from cudabuild.gate.baseline import KeyTraits
from cudabuild.gate.items import Account, Item, Old
from cudabuild.gate.slowdowns import TraitChange
from cudabuild.model.operations import grouped


class Peers:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._summaries: dict[str, tuple[KeyTraits, list[Item]] | None] = {}

    def slowdowns_of(self, new: Item) -> Iterator[TraitChange] | None:
        """None where the baseline is too old to show what its kernels do."""
        origin, traits = new.place.origin, new.entry.traits
        if origin not in self._summaries:
            self._summaries[origin] = self._summary(self._peers(new))
        if not traits or not (summary := self._summaries[origin]):
            return None
        worst, in_double = summary
        fp64 = traits.fp64 and self._expects_double(new, in_double)
        stub = worst.stub or new.entry.is_empty_on_purpose
        reference = KeyTraits(
            fp64=fp64,
            local_bytes=worst.local_bytes,
            serialized_mma=worst.serialized_mma,
            device_calls=worst.device_calls,
            stub=stub and traits.stub,
        )
        return slowdowns.slowdowns(reference, traits, is_new=True)

    def _expects_double(self, new: Item, in_double: list[Item]) -> bool:
        name = new.name
        if name.doubles:
            return True
        if name.names_a_narrower_float:
            # k<double> beside k<float> does not show that a file computes in double.
            generic = {
                new.family,
                *(p.family for p in self._peers(new) if not p.entry.has_fp64),
            }
            return any(peer.family not in generic or not peer.name.doubles for peer in in_double)
        # A struct or a lambda hides its types, so the habit of the whole package must tell.
        return bool(in_double) or self._mostly_computes_in_double

    def _peers(self, new: Item) -> list[Item]:
        peers = self._by_origin.get(new.place.origin, [])
        return [old.item for old in peers if not old.entry.is_empty_on_purpose]

    def _summary(self, peers: list[Item]) -> tuple[KeyTraits, list[Item]] | None:
        """The worst of their traits, and those that compute in double."""
        known = [peer.entry.traits for peer in peers if peer.entry.traits]
        if not known and (peers or not self._has_traits):
            return None
        sizes = [traits.local_bytes for traits in known]
        worst = KeyTraits(
            local_bytes=max(filter(None, sizes), default=None if None in sizes else 0),
            serialized_mma=any(traits.serialized_mma for traits in known),
            device_calls=tuple({call for traits in known for call in traits.device_calls}),
            stub=any(traits.stub for traits in known),
        )
        return worst, [peer for peer in peers if peer.entry.has_fp64]

    @cached_property
    def _by_origin(self) -> dict[str, list[Old]]:
        """A file that was renamed, or a binary, has the kernels that were found in it."""
        olds = grouped(self._kernels, lambda old: old.place.origin)
        for match in self._account.matches:
            origin = match.now.place.origin
            if match.before and match.kinship == "same" and match.before.place.origin != origin:
                olds[origin].append(match.before)
        return olds

    @cached_property
    def _kernels(self) -> list[Old]:
        return [old for old in self._account.expected if old.entry.name]

    @cached_property
    def _has_traits(self) -> bool:
        return not self._kernels or any(old.entry.traits for old in self._kernels)

    @cached_property
    def _mostly_computes_in_double(self) -> bool:
        """By template, so that one with many instances does not decide alone."""
        opaque = [old.item for old in self._kernels if not old.entry.is_empty_on_purpose]
        in_double = {each.family for each in opaque if each.entry.has_fp64}
        return 2 * len(in_double) > len({each.family for each in opaque})
