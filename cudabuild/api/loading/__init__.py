"""Build a module in the user's cache, and import it."""
