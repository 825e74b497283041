"""From the stamps that a logger wrote to the times at which it sampled."""
