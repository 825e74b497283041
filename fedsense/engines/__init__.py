"""Ways to launch a run."""
