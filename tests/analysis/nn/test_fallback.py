"""A full or failed GPU, by injected errors."""

import pytest
import torch

from cadnode.analysis.nn import fallback
from cadnode.analysis.nn.fallback import frozen_on, with_fallback
from cadnode.analysis.nn.layers import for_inference
from cadnode.analysis.nodules.model import BUNDLED, load_model

GPU = torch.device("cuda")


def failing(error):
    def work():
        raise error

    return work


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_smaller_tiles_are_tried_and_then_the_cpu(logged, error):
    full = failing(error)
    assert with_fallback(GPU, full, lambda: "cpu", smaller=lambda: "smaller") == "smaller"
    assert with_fallback(GPU, full, lambda: "cpu", smaller=full) == "cpu"
    assert "trying smaller tiles" in logged.text and "trying the CPU" in logged.text


def test_any_other_error_is_not_hidden():
    with pytest.raises(RuntimeError, match="shapes"):
        with_fallback(GPU, failing(RuntimeError("shapes differ")), lambda: "cpu")


def test_weights_that_do_not_fit_are_loaded_on_the_cpu(logged, monkeypatch):
    def on_a_full_gpu(network, device):
        if device == GPU:
            raise torch.AcceleratorError("CUDA error: out of memory")
        return for_inference(network, device)

    monkeypatch.setattr(fallback, "choose_device", lambda _: GPU)
    monkeypatch.setattr(fallback, "for_inference", on_a_full_gpu)
    frozen, device = frozen_on(model := load_model(BUNDLED), "cuda")
    assert device.type == "cpu" and "cuda failed (CUDA error: out of memory)" in logged.text
    assert model.detector.training and not frozen.detector.training
