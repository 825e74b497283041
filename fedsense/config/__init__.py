"""From what the user typed to a run's settings."""
