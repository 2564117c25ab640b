"""The gate against a git ref or another build, in place of a baseline file."""
