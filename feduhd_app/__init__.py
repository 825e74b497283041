"""The device side of FedUHD, on NumPy. Private."""
