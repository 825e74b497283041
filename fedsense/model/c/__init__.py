"""A model as plain C, for a microcontroller."""
