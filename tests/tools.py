"""Outside programs that some tests need."""

import os
import shutil
import sys
from pathlib import Path

import pytest

SEARCH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def missing(what):
    """CI installs everything, so there a skip would only hide a fault."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI lacks {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def need(program, what=None):
    return shutil.which(program, path=SEARCH) or missing(what or program)
