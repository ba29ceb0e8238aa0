"""See, measure and control GPUs."""
