"""The one settings model, and how its layers combine."""
