"""Figures from compiled files, which are read and never run."""
