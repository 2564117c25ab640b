"""Reports and verdicts as text in each format. Nothing here prints."""
