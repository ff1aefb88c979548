"""Site profiles, and the sweep scripts that are written from them."""
