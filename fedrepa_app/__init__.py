"""The device side of FedREPA, on PyTorch. Private."""
