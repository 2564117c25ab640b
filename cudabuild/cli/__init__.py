"""The `cudabuild` command, one module a subcommand."""
