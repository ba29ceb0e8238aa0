"""DCGM's functions and structs, by subject."""
