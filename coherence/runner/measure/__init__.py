"""Trials, verdicts, evidence, and the table of which calls wait."""
