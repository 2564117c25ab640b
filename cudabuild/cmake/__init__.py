"""The CMake package, where find_package looks for it. Its steps are in integrations/cmake."""
