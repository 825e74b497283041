"""A look at a folder of recordings before any training: `check` and `read`."""
