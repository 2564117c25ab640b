"""What went into a result, and whether that is still so."""
