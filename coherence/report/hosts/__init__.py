"""The hosts that behave unlike the rest."""
