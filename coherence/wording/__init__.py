"""The one place that puts a test's facts into words: its title, cause, fix and snippet."""
