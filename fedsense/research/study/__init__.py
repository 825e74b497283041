"""Sweeps over settings and seeds, and the pages and tables that report runs."""
