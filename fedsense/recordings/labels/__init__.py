"""Labels: their spellings, and tables that give them as ranges."""
