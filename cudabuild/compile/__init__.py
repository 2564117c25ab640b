"""The one path (check, run, record), and what is built on it."""
