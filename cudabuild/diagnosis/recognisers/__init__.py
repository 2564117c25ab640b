"""The failures that we can explain, in a file for each stage."""
