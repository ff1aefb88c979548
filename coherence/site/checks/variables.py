"""Variables that would hide the races, or change the rules that they are judged by."""

import re
from collections.abc import Iterator

from coherence.site.checks.result import CheckResult

SERIALIZING = {
    "hip": (
        "HIP_LAUNCH_BLOCKING",
        "AMD_SERIALIZE_KERNEL",
        "AMD_SERIALIZE_COPY",
        "AMD_OCL_WAIT_COMMAND",
    ),
    "cuda": ("CUDA_LAUNCH_BLOCKING",),
}
QUEUES = {"hip": "GPU_MAX_HW_QUEUES", "cuda": "CUDA_DEVICE_MAX_CONNECTIONS"}
PER_THREAD = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"


def findings(environment: dict[str, str], apis: list[str]) -> Iterator[CheckResult]:
    def on(name: str) -> bool:
        # Only 0, false or no value counts as off: the runtimes differ on other values.
        return not re.fullmatch(r"0*|false", environment.get(name, "").strip())

    def finding_and_fix(names: list[str], effect: str) -> tuple[str, str]:
        settings = ", ".join(f"{name}={environment[name]}" for name in names)
        return f"{settings}: {effect}", f"unset {' '.join(names)}"

    if names := [name for api in apis for name in SERIALIZING[api] if on(name)]:
        effect = "the runtime waits at each launch or copy, which would mask the races"
        yield CheckResult("serializing", "fatal", *finding_and_fix(names, effect))
    else:
        yield CheckResult("serializing", "ok", "no variable makes launches or copies wait")

    if "cuda" in apis and on(PER_THREAD):
        effect = "stream 0 is not the null stream, so the rules behind the verdicts do not hold"
        yield CheckResult("null stream", "fatal", *finding_and_fix([PER_THREAD], effect))

    if names := [QUEUES[api] for api in apis if environment.get(QUEUES[api], "").strip() == "1"]:
        effect = "all streams share one hardware queue, which hides races between them"
        yield CheckResult("hardware queues", "warning", *finding_and_fix(names, effect))
