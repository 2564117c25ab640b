"""The warnings that only a finished compile's figures can give."""

from collections.abc import Iterator

from cudabuild.analysis.attribution import Attributed
from cudabuild.flags.command import Command
from cudabuild.flags.policy import register_caps
from cudabuild.model.records import SHARED_SPILL
from cudabuild.settings.model import Settings

# ptxas raises a lower cap to this, and says so itself.
_FEWEST_REGISTERS = 24


def about_figures(
    command: Command, figures: Attributed | None, injected: list[str], settings: Settings
) -> Iterator[str]:
    caps = register_caps(command)
    cap = int(caps[-1].value or 0) if caps and (caps[-1].value or "").isdigit() else 0
    checks_cap = cap and settings.rules.overridden_flag != "off"
    ptxas_warns = "-Xptxas=-warn-spills" in injected or command.find("-warn-spills", tool="ptxas")
    for source, runs in figures.by_source.items() if figures else ():
        for run, block in ((r, b) for r in runs for b in (*r.kernels, *r.functions)):
            where = f"{source}: {block.mangled} on {run.arch}"
            registers = block.fields.get("register", 0)
            if checks_cap and registers > max(cap, _FEWEST_REGISTERS):
                yield (
                    f"{where} uses {registers} registers: its __launch_bounds__ or "
                    f"__maxnreg__ overrides {caps[-1]} [overridden-flag]"
                )
            if shared := block.fields.get(SHARED_SPILL):
                yield f"{where} spills {shared} bytes into shared memory"
            spilled = sum(b.fields["spill stores"] for b in (block, *block.callees))
            if spilled > 0 and not ptxas_warns and not command.find("-w"):
                yield f"{where} spills {spilled} bytes (-warn-spills is left out under -Werror)"
