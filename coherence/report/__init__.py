"""Terminal, HTML, Markdown, CSV, JSON and JUnit. Reads results alone."""
