"""Speed and memory, each beside its yardstick in the same run. `make bench` runs them."""
