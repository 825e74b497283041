"""The steps that finish a classifier: its head on fixed features, and its confidence."""
