"""Reads the GPU driver, CUDA libraries and NCCL."""

from typing import Iterable


def uses_hip(paths: Iterable[str]) -> bool:
    """Return whether a process with these libraries is built for AMD's GPUs, and not for NVIDIA's."""
    text = " ".join(paths)
    return "/libtorch_hip." in text or ("/libamdhip64" in text and "/libcudart" not in text)
