"""A whole run: start-up, resuming, the watchdog, progress, and the doctor."""
