"""From "it spills" to the lines that spill, and the edits that change it."""
