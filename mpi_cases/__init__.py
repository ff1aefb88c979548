"""The catalogue: one file for each hazard family."""
