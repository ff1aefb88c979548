"""A report as text: the terminal, Markdown, the notice, JUnit, CSV and JSON."""
