"""The server's side of a run: the roll call, the steps of each round, checkpoints and the wire."""
