"""The kernel model, the records of compiles, and the folder that holds them."""
