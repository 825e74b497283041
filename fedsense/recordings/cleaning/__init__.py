"""From rows at any times, of any number of sensors, to one even signal."""
