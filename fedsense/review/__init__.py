"""`fedsense review`: a page on this machine, on which to see a signal and label it."""
