"""Networks and the local training loop, on PyTorch."""
