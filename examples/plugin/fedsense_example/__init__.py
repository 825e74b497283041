"""A method and a data set for fedsense. Both are called `example`."""
