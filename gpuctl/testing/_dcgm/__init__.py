"""DCGM as a view of a node, served through C function pointers."""
