"""Whether results are accepted, and which faults a site has excused."""
