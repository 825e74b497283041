"""The public data sets, which only simulations use."""
