"""`cudabuild nvcc`."""

from cudabuild.frontend import console
from cudabuild.frontend.wrapper import wrap
from cudabuild.settings.loading import load_config
from cudabuild.toolchain.discovery import find_nvcc


def main(argv: list[str]) -> int:
    config = load_config()
    console.warn(config.warnings)
    return wrap(find_nvcc(config).path, argv, config)
