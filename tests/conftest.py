"""Files with a few long tests start first, or one core would be left to finish them alone."""

LONG = "hip/test_catalogue", "test_install", "jobs/", "runner/test_quirks", "runner/test_survival"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(LONG))
