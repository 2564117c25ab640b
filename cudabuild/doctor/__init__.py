"""`cudabuild doctor`: whether a toolchain works, and whether a build would load and run."""
