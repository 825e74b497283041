"""Everything kept on disk: run folders, models, device state and caches."""
