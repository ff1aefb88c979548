"""The pytest plug-in's options.

Every pytest run in the environment imports this. So it lies outside `coherence`, and loads the kit
only for --coherence-backend.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("coherence", "GPU and MPI races").addoption
    add("--coherence-backend", metavar="NAME", help="run each @case as tests: hip, cuda or sim")
    add(
        "--coherence-suite",
        default="default",
        metavar="NAME",
        help="the suite to run: smoke, default or full",
    )
    add(
        "--coherence-dangerous",
        action="store_true",
        help="add the tests that can crash the job or the node",
    )
    add(
        "--coherence-trials",
        type=int,
        metavar="N",
        help="run N delayed trials for each pair of steps that could race, and 10 times N ordinary "
        "trials",
    )
    add(
        "--coherence-timeout",
        type=float,
        default=120.0,
        metavar="SECONDS",
        help="the time after which a test counts as hung (default: 120)",
    )
    add(
        "--coherence-quirk",
        action="append",
        default=[],
        metavar="NAME",
        help="give the simulator this behaviour or fault; `coherence list --quirks` has the names",
    )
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
        help="which MPI calls may be given device pointers: none, p2p or all; auto asks MPI",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("coherence_backend") is not None:
        from coherence.testing.plugin import Plugin

        config.pluginmanager.register(Plugin(config), "coherence-cases")
