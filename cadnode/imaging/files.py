"""NIfTI and MetaImage files, read into and written from volumes."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cadnode.domain.limits import check_grid, check_size
from cadnode.domain.volume import AIR_HU, Grid, Volume
from cadnode.errors import NotAnalysableError

SUFFIXES = (".nii.gz", ".nii", ".mha", ".mhd")


def volume_name(path: Path) -> str | None:
    """The file's name less its suffix, or None if that is not a volume file's suffix."""
    return next((path.name[: -len(s)] for s in SUFFIXES if path.name.lower().endswith(s)), None)


def read_volume(path: Path) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        size_xyz = reader.GetSize()
        if len(size_xyz) > 3 or reader.GetNumberOfComponents() > 1:
            raise NotAnalysableError("The file holds several values a voxel; give one CT volume.")
        check_size((*size_xyz, 1)[2::-1])
        image = reader.Execute()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise NotAnalysableError(f"The file is not readable NIfTI or MetaImage: {cause}") from error
    if image.GetDimension() == 2:
        image = sitk.JoinSeries(image)
    steps_xyz = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    voxels = sitk.GetArrayFromImage(image)
    return Volume(voxels, Grid.of(voxels.shape, steps_xyz[:, ::-1], image.GetOrigin()))


def read_ct(path: Path) -> Volume:
    """A volume in Hounsfield units, with padding and undefined values read as air."""
    volume = read_volume(path)
    check_grid(volume.grid)
    hu = volume.voxels
    if hu.dtype != np.int16:
        hu = np.nan_to_num(hu.astype(np.float32), nan=AIR_HU).round()
    return Volume(hu.clip(AIR_HU, 2**15 - 1).astype(np.int16, copy=False), volume.grid)


def write_volume(volume: Volume, path: Path) -> None:
    image = sitk.GetImageFromArray(volume.voxels)
    grid = volume.grid
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection((grid.steps_lps / grid.spacing_mm)[:, ::-1].ravel().tolist())
    sitk.WriteImage(image, path)
