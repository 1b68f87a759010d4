"""The contract between the compiler and a backend."""
