"""What is loaded, whether the job is set up right, and job scripts."""
