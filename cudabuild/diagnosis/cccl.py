"""Names that CUDA 13 removed from CUB and Thrust, with their successors."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances

_FUNCTIONAL = "cuda/std/functional"
# Each with its header, if it needs one.
SUCCESSORS = {
    "cub::Sum": ("cuda::std::plus<>", _FUNCTIONAL),
    "cub::Difference": ("cuda::std::minus<>", _FUNCTIONAL),
    "cub::Division": ("cuda::std::divides<>", _FUNCTIONAL),
    "cub::Equality": ("cuda::std::equal_to<>", _FUNCTIONAL),
    "cub::Inequality": ("cuda::std::not_equal_to<>", _FUNCTIONAL),
    "cub::Max": ("cuda::maximum<>", "cuda/functional"),
    "cub::Min": ("cuda::minimum<>", "cuda/functional"),
    "cub::Int2Type": ("cuda::std::integral_constant", "cuda/std/type_traits"),
    "cub::DivideAndRoundUp": ("cuda::ceil_div", "cuda/cmath"),
    "cub::LaneId": ("cuda::ptx::get_sreg_laneid", "cuda/ptx"),
    "cub::CTA_SYNC": ("__syncthreads", ""),
    "cub::WARP_SYNC": ("__syncwarp", ""),
    **{
        f"cub::{old}Iterator": (f"thrust::{new}_iterator", f"thrust/iterator/{new}_iterator.h")
        for old, new in (
            ("ConstantInput", "constant"),
            ("CountingInput", "counting"),
            ("TransformInput", "transform"),
            ("DiscardOutput", "discard"),
        )
    },
    "thrust::identity": ("cuda::std::identity", _FUNCTIONAL),
    "thrust::optional": ("cuda::std::optional", "cuda/std/optional"),
}
# As nvcc and clang word it.
MISSING_MEMBER = (
    r'namespace "(?P<library>thrust|cub)(?:::\w+)*" has no member (?:class )?"(?P<member>\w+)"'
    r"|no \w+ named '(?P<named>\w+)' in namespace '(?P<namespace>thrust|cub)'"
)


def missing_member(found: re.Match[str], known: Circumstances) -> Advice:
    every = list(dict.fromkeys(map(_name, re.finditer(MISSING_MEMBER, found.string))))
    is_older = known.version and int(known.version.partition(".")[0]) < 13
    if (removed := [name for name in every if name in SUCCESSORS]) and not is_older:
        return Advice(f"CUDA 13 removed {', '.join(removed)}", "; ".join(map(_use, removed)))
    return Advice(
        f"no header that the file includes declares {_name(found)} in this toolkit",
        "include its own header; if this toolkit has none, use the one that the code was "
        "written for",
    )


def _name(found: re.Match[str]) -> str:
    return "::".join((found["library"] or found["namespace"], found["member"] or found["named"]))


def _use(name: str) -> str:
    successor, header = SUCCESSORS[name]
    return f"for {name}, use {successor}" + (f" from <{header}>" if header else "")
