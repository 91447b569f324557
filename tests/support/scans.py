"""Small scans with balls in known places, in any geometry and encoding."""

import numpy as np
from pydicom import Dataset, uid

from cadnode.config import Config
from cadnode.domain.volume import UPRIGHT, Grid, Volume
from cadnode.imaging.export import ct_images
from cadnode.pipeline.models import load_tasks
from cadnode.pipeline.run import analyse_study
from tests.plugins.probe_tasks import PROBE_HU

BALL = ((9.0, -6.0, 4.0), 10.0, PROBE_HU)
STEPS = UPRIGHT * (2.0, 1.0, 1.0)
ONLY_PROBE = {"nodules": {"enabled": False}, "lymph-nodes": {"enabled": False}, "probe": {}}
BOTH_PROBES = ONLY_PROBE | {"second": {}}


def volume(balls=(BALL,), steps=STEPS, shape=(16, 48, 56), request=None):
    grid = Grid.around([0, 0, 0], shape, steps)
    hu = np.full(shape, -800, np.int16)
    for centre, diameter, value in balls:
        hu[np.linalg.norm(grid.points_lps() - centre, axis=-1) < diameter / 2] = value
    if request:
        hu[0, 0, 0] = request
    return Volume(hu, grid)


def series(request=None, **attributes):
    return ct_images(volume(request=request), **attributes)


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{uid.generate_uid()[-12:]}.dcm" for _ in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def report_on(images, folder, tasks=ONLY_PROBE):
    return analyse_study(
        save(images, folder), load_tasks(Config(tasks=tasks)), lambda _, step: step()
    )


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def enhanced(images):
    """The same slices as one Enhanced CT image."""

    def group(image, *keywords):
        return [item(**{keyword: image.get(keyword) for keyword in keywords})]

    first = images[0]
    moved = (
        "PixelSpacing",
        "SliceThickness",
        "ImageOrientationPatient",
        "ImagePositionPatient",
        "RescaleSlope",
        "RescaleIntercept",
    )
    multi = item(**{each.keyword: each.value for each in first if each.keyword not in moved})
    multi.file_meta = first.file_meta
    multi.SOPClassUID, multi.NumberOfFrames = uid.EnhancedCTImageStorage, len(images)
    multi.PixelData = b"".join(image.PixelData for image in images)
    multi.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=group(first, "PixelSpacing", "SliceThickness"),
            PlaneOrientationSequence=group(first, "ImageOrientationPatient"),
            PixelValueTransformationSequence=group(first, "RescaleSlope", "RescaleIntercept"),
        )
    ]
    multi.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=group(image, "ImagePositionPatient")) for image in images
    ]
    return multi


def segment_points(seg, segment=1):
    """A SEG's voxels in patient coordinates, read without highdicom."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    right, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = (
        np.array([down, right]) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    )
    frames = zip(
        seg.PerFrameFunctionalGroupsSequence,
        seg.pixel_array.reshape(-1, seg.Rows, seg.Columns),
        strict=True,
    )
    return np.concatenate(
        [
            np.argwhere(pixels) @ steps + groups.PlanePositionSequence[0].ImagePositionPatient
            for groups, pixels in frames
            if (
                groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
            )[0].ReferencedSegmentNumber
            == segment
        ]
    )


def texts(report):
    return " ".join(element.value for element in report.iterall() if element.keyword == "TextValue")
