"""The resident device: a SuperNode that answers with the installed fedsense, and never with sent code."""
