"""Rival methods and controls, one a file."""
