class CaseError(ValueError):
    """A mistake in a case."""
