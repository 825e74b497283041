"""How each wearer of a study spent each day."""
