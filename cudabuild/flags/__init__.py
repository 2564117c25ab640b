"""nvcc's command line as data, and the policy on it."""
