"""The server side, on NumPy: Flower strategies and the round loop. Private."""
