"""The names of torch.utils.cpp_extension, as a dialect of the setuptools front end."""
