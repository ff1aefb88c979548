"""The settings under which RCCL and NCCL take two ranks on one GPU."""

import os

from coherence.gpu.rccl import Rccl


def prepared(monkeypatch, rank, shares_gpu, **own):
    monkeypatch.setattr(os, "environ", own)
    Rccl(None).prepare(rank, shares_gpu)
    return own


def test_only_ranks_that_share_a_gpu_pass_for_separate_hosts(monkeypatch):
    assert prepared(monkeypatch, 0, False) == {}
    first, second = (prepared(monkeypatch, rank, True) for rank in (0, 1))
    assert first.pop("NCCL_HOSTID") != second.pop("NCCL_HOSTID")
    assert first == second == {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def test_the_user_s_own_setting_is_kept(monkeypatch):
    assert prepared(monkeypatch, 0, True, NCCL_IB_DISABLE="0")["NCCL_IB_DISABLE"] == "0"
