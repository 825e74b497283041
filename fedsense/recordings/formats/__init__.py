"""From a file of any format to bytes, to text, or to a sensor's samples."""
