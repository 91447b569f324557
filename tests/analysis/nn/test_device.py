"""Choosing a device and a precision. The GPUs here are stand-ins."""

import pytest
import torch

from cadnode.analysis.nn.device import choose_device, training_precision
from cadnode.errors import CadnodeError

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def listed_gpu(monkeypatch):
    ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: ones(*shape))


def test_auto_takes_a_gpu_that_works(listed_gpu):
    assert choose_device("auto").type == "cuda"


def test_auto_passes_over_a_gpu_without_kernels_and_says_why(listed_gpu, logged, monkeypatch):
    def no_kernels(*_):
        raise torch.AcceleratorError(f"{NO_KERNELS}\nFor debugging consider passing...")

    monkeypatch.setattr(torch, "conv2d", no_kernels)
    assert choose_device("auto").type == "cpu"
    assert logged.messages == [f"The GPU cannot be used ({NO_KERNELS}); using the CPU."]


def test_a_missing_device_is_named():
    with pytest.raises(CadnodeError, match="CUDA devices"):
        choose_device("cuda:99")


@pytest.mark.parametrize("native", [False, True])
def test_training_takes_bfloat16_only_where_it_is_not_emulated(monkeypatch, native):
    def supported(including_emulation=True):
        return native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: enabled)
    assert training_precision(torch.device("cuda")) is native
