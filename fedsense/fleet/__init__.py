"""Real fleets: their keys, start scripts and services, and a whole one on loopback."""
