"""A saved model: its stages, its answers over time, adapting and exporting it."""
