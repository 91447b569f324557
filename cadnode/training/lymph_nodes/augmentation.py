"""Tissue as another scanner would have shown it."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cadnode.domain.volume import Floats


def augment(hu: Floats, rng: Generator) -> Floats:
    """With other contrast, calibration, sharpness and noise, in real and simulated tissue alike."""
    knee_hu = rng.uniform(40, 110)
    gain = np.float32(np.exp(rng.uniform(-1.3, 0.5)) if rng.random() < 0.6 else 1)
    hu = hu + (gain - 1) * (hu - knee_hu).clip(0, 320 - knee_hu)
    hu = hu * np.float32(rng.uniform(0.85, 1.25)) + np.float32(rng.normal(0, 7))
    in_plane = (-2, -1)
    sharpen = np.float32(rng.uniform(-1, 0.8))
    hu = hu + sharpen * (hu - ndimage.gaussian_filter(hu, 0.8, axes=in_plane, truncate=2))
    noise = rng.standard_normal(hu.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, rng.uniform(0.3, 0.8), axes=in_plane, truncate=2)
    return np.asarray(hu + noise * np.float32(20 * rng.random() ** 2 / noise.std()), np.float32)
