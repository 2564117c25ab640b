"""report.html: one file, with its style, script and data inside."""
