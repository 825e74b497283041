"""`fedsense table`: a linear model of all participants, from sums."""
