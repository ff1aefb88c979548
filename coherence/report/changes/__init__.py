"""What changed from version to version, or from night to night."""
