"""Commands that stand on the engine."""
