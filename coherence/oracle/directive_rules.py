"""The contract's rules for OpenMP offload and OpenACC. Only the audit meets such calls.

They are the standards' promises. A runtime may wait more often, as GCC's does, and that orders
nothing.
"""

from coherence.oracle.clocks import Visibility
from coherence.oracle.triggers import Row, Then, When
from coherence.program.effects import Op

ACC = "OpenACC 3.3"
OMP = "OpenMP 5.2"


def _standard(name: str, text: str, triggers: list[When], source: str) -> Row:
    return Row(name, text, triggers, hip=("documented", source), cuda=("documented", source))


ROWS = (
    _standard(
        "directive-done",
        "a directive without async or nowait is done on return, and waits for no other",
        [When({Op.DIRECTIVE}, Then.DONE)],
        f"{ACC}, async clause; {OMP}, nowait clause",
    ),
    _standard(
        "acc-queue",
        "an activity queue runs its work in order",
        [When({Op.QUEUED_DIRECTIVE}, Then.STREAM_ORDER)],
        f"{ACC}, async clause",
    ),
    _standard(
        "acc-wait",
        "a wait, or a test that succeeds, covers the earlier work of the queues that it names",
        [When({Op.WAIT_QUEUE}, Then.AWAITS, Visibility.SYSTEM)],
        f"{ACC}, wait clause, wait directive and acc_async_test",
    ),
    _standard(
        "acc-wait-async",
        "with async, a wait holds back that queue, and not the host",
        [When({Op.QUEUE_AFTER}, Then.AFTER_EVENT)],
        f"{ACC}, wait clause and wait directive",
    ),
    Row(  # not on HIP, where GCC's queues are HSA's
        "acc-device-sync",
        "a device synchronization also waits for activity queues",
        [When({Op.SYNC_DEVICE, Op.FREE}, Then.AWAITS_QUEUES)],
        cuda=("assumed", "libgomp's manual, acc_get_cuda_stream: each queue is a CUDA stream"),
    ),
    _standard(
        "omp-target-task",
        "a target task maps, runs and unmaps in order, after what its creator had done",
        [When({Op.TARGET_TASK}, Then.STREAM_ORDER)],
        f"{OMP}, target construct",
    ),
    _standard(
        "omp-depend",
        "a task, or a wait with a depend clause, comes after the sibling tasks that it depends on",
        [When({Op.TASK_AFTER}, Then.AFTER_EVENT), When({Op.WAIT_DEPENDENCES}, Then.AWAITS)],
        f"{OMP}, depend clause",
    ),
    _standard(
        "omp-taskwait",
        "a taskwait waits for the task's children, a group's end for the group's tasks and their "
        "descendants, and a barrier for the team's tasks",
        [When({Op.WAIT_TASKS}, Then.AWAITS)],
        f"{OMP}, taskwait, taskgroup and barrier constructs",
    ),
)
