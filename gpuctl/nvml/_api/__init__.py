"""The functions and structs of nvml.h, one module for each subject."""
