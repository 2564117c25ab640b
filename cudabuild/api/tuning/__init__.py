"""`cudabuild.tune`: compile a source for each combination of macros, then check and time each."""
