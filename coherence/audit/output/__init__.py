"""The audit's output: the fix for each finding, the terminal's text, the page and cases.py."""
