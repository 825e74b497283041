"""From a folder of recordings to named activities: check, suggest, name and predict."""
