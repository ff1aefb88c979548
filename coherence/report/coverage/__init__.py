"""What a run did not test."""
