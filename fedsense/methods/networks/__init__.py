"""The steps that methods with a network share. Unlike the rest of `strategies`, these need PyTorch."""
