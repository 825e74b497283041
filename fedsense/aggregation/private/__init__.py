"""Secure sums and differential privacy: both ends of the protocol, the budget, and a device's policy."""
