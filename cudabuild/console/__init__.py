"""What every front end prints, and how it exits."""
