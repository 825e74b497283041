"""From a data set or a folder to each device's samples."""
