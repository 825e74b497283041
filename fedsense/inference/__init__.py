"""Using a stored model: predicting, naming its clusters, and exporting it."""
