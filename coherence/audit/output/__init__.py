"""What a developer acts on: each finding's fix, the terminal's text, the page and cases.py."""
