"""What is loaded, and whether the job is set up right."""
