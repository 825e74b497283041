"""Finding devices whose data is suspect: what each measures of itself, and what that means."""
