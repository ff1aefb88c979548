"""The pytest plug-in's options.

Every pytest run in the environment imports this. So it lies outside `coherence`, and loads the kit
only for --coherence-backend.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("coherence", "GPU and MPI races").addoption
    add("--coherence-backend", metavar="NAME", help="run each @case as tests: hip, cuda or sim")
    add("--coherence-suite", default="default", metavar="NAME", help="smoke, default or full")
    add("--coherence-dangerous", action="store_true", help="add what can take a node down")
    add("--coherence-trials", type=int, metavar="N", help="N trials with a delay, 10 N without")
    add("--coherence-timeout", type=float, default=120.0, metavar="SECONDS", help="for a variant")
    add("--coherence-quirk", action="append", default=[], metavar="NAME", help="of the simulator")
    add(
        "--coherence-require",
        action="append",
        default=[],
        metavar="NAME,...",
        help="fail on a machine without these: host-access, device-mpi, multi-gpu",
    )
    add(
        "--coherence-device-mpi",
        default="auto",
        metavar="WHERE",
        help="where MPI takes device pointers: auto, none, p2p or all",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("coherence_backend") is not None:
        from coherence.testing.plugin import Plugin

        config.pluginmanager.register(Plugin(config), "coherence-cases")
