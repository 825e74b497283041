"""Adding the devices' uploads up: in the clear, or privately."""
