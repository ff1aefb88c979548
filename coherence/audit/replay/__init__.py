"""Replays one rank's trace through the oracle's engine, and collects the unordered pairs."""
