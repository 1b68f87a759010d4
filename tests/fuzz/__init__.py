"""Random tile programs, run on a target and compared with the interpreter. docs/testing.md describes it."""
