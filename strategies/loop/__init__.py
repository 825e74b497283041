"""The round loop. It drives any Flower strategy, and can resume, expire messages and stop waiting."""
