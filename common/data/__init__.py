"""Loaders, partitions, windows and features."""
