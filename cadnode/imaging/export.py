"""A volume as a series of CT images, for an invented patient."""

from datetime import date
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from cadnode.domain.volume import AIR_HU, Volume

# The CT Image IOD's type 2 attributes that an invented scan has no value for.
EMPTY = (
    "AccessionNumber",
    "AcquisitionNumber",
    "KVP",
    "Manufacturer",
    "PatientBirthDate",
    "PatientSex",
    "PositionReferenceIndicator",
    "ReferringPhysicianName",
)


def ct_images(volume: Volume, **attributes: Any) -> list[Dataset]:
    """`attributes` replace the invented ones, by DICOM keyword."""
    grid = volume.grid
    _, down, right = (grid.steps_lps / grid.spacing_mm).T
    shared = dict.fromkeys(EMPTY) | {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "Phantom^Chest",
        "PatientID": "PHANTOM",
        "PatientPosition": "HFS",
        "BodyPartExamined": "CHEST",
        "StudyID": "1",
        "StudyDate": f"{date.today():%Y%m%d}",
        "StudyTime": "120000",
        "StudyDescription": "Generated chest phantom",
        "SeriesNumber": 2,
        **{
            f"{level}UID": uid.generate_uid()
            for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")
        },
        "ImageOrientationPatient": np.round([*right, *down], 8).tolist(),
        "PixelSpacing": grid.spacing_mm[1:].round(8).tolist(),
        "SliceThickness": round(abs(float(grid.steps_lps[:, 0] @ np.cross(right, down))), 6),
        "RescaleSlope": 1,
        "RescaleIntercept": AIR_HU,
        "WindowCenter": -600,
        "WindowWidth": 1500,
    }
    images = []
    for index, hu in enumerate(volume.voxels):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.set_pixel_data((hu - AIR_HU).astype(np.uint16), "MONOCHROME2", 16)
        own = {
            "InstanceNumber": index + 1,
            "ImagePositionPatient": grid.to_lps([index, 0, 0]).round(6).tolist(),
        }
        for keyword, value in (shared | own | attributes).items():
            setattr(image, keyword, value)
        images.append(image)
    return images
