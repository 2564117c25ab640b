"""Baselines, matching, limits and verdicts."""
