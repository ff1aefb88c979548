"""A kind of step that lacks a part, or whose parts disagree, fails loudly."""

import pytest

from coherence import Program, Span
from coherence.program import calls, flows
from coherence.program.effects import Effect, Op, touch
from coherence.program.steps import Step

PARTS = {
    "_effects": lambda self: (Effect(Op.HOST, (touch(self.dst, "write"),)),),
    "_flow": lambda self: flows.Fill(self.dst),
    "_call": lambda self: calls.kit("host_write", self.dst),
}


def built_with(parts, **keywords):
    body = {"__annotations__": {"dst": Span}, "verb": "novel", **parts}
    kind = type(Step)("Novel", (Step,), body, **keywords)
    p = Program()
    p._add(kind(p.alloc("pinned", 64)))
    return p.build()


def test_three_parts_and_a_pinned_name_make_a_step():
    listing = built_with(PARTS, stored_as="HostWrite")
    p = Program()
    p.host_write(p.alloc("pinned", 64))
    assert listing.hash == p.build().hash
    assert listing.describe("hip") == ["host_write(buf0)"]


@pytest.mark.parametrize("lacking", PARTS)
def test_a_part_is_missing(lacking):
    with pytest.raises(TypeError, match=f"abstract.*{lacking}|data flow of Novel"):
        built_with({name: part for name, part in PARTS.items() if name != lacking})


@pytest.mark.parametrize(
    "wrong",
    [
        {"_flow": lambda self: None},
        {"_flow": lambda self: flows.Fill(self.dst[:8])},
        {"_flow": lambda self: flows.Copy(self.dst, self.dst)},
        {"_effects": lambda self: (Effect(Op.HOST),)},
    ],
)
def test_the_effects_and_the_flow_disagree(wrong):
    with pytest.raises(TypeError, match="effects and the data flow of Novel disagree"):
        built_with(PARTS | wrong, stored_as="Novel")


def test_no_name_is_pinned():
    with pytest.raises(TypeError, match="Novel pins no name"):
        _ = built_with(PARTS).hash
