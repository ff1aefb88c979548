"""A pytest plug-in that gives the simulator behind the stand-in the bugs of HIP 6.3 and 6.4."""

from coherence.gpu.sim.node import Node

memset, await_event = Node._memset, Node._await_event


def first_row_of_pinned(node, area, *more, **options):
    if node.memory.find(area.address).kind == "pinned":
        area = area._replace(height=1)
    memset(node, area, *more, **options)


Node._memset = first_row_of_pinned
Node._await_event = lambda node, event: None if event.shared else await_event(node, event)
