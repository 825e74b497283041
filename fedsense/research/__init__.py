"""Studies, the papers' rivals, public data sets and the noisy link."""
