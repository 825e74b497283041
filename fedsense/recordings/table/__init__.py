"""From a file, a stream or a DataFrame to columns of numbers."""
