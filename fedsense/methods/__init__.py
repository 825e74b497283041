"""`pooled`, and the steps that methods share."""
