"""What models are made of, on NumPy alone: features, linear heads and clusters."""
