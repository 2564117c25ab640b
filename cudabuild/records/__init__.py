"""Which code a report folder speaks for: compiles' notes, finished files, and their join."""
