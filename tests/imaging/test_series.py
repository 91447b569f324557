"""Input as scanners send it: the right volume, or the right reason."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from cadnode.domain.volume import Grid, Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.export import ct_images
from cadnode.imaging.files import read_ct, write_volume
from cadnode.imaging.frames import read_headers
from cadnode.imaging.pixels import decode
from cadnode.imaging.ranking import gather_stacks
from tests.plugins.probe_tasks import DECLINE, SEE_PART
from tests.support import scans
from tests.support.programs import run, tool
from tests.support.scans import BALL, STEPS, report_on, save, series

VOLUME = scans.volume()


def decoded(paths):
    (stack,), _ = gather_stacks(read_headers(paths)[0])
    stack.check()
    return decode(stack)


def outcome(images, folder):
    return report_on(images, folder).tasks[0]


def of_study(first, volume, **attributes):
    return ct_images(volume, StudyInstanceUID=first[0].StudyInstanceUID, **attributes)


@given(order=st.permutations(range(16)))
def test_order_and_instance_numbers_do_not_matter(tmp_path_factory, order):
    images = series(InstanceNumber=1)
    assert np.array_equal(
        decoded(save([images[i] for i in order], tmp_path_factory.mktemp("ct"))).voxels,
        VOLUME.voxels,
    )


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmcjpeg +el",
        "dcmcjpeg +e1",
        "dcmcjpls +el",
        "dcmcrle",
    ],
)
def test_lossless_encodings_give_the_same_voxels(tmp_path, command):
    program, *options = command.split()
    paths = save(series()[8:11], tmp_path)
    for path in paths:
        run(tool(program), *options, path, path)
    assert np.array_equal(decoded(paths).voxels, VOLUME.voxels[8:11])


def test_lossy_images_are_analysed_and_said_to_be_lossy(tmp_path):
    images = series()
    for image in images:
        image.compress(uid.JPEGLSNearLossless, jls_error=2)
    task = outcome(images, tmp_path)
    assert np.abs(task.analyses[0].volume.voxels - VOLUME.voxels).max() <= 2
    assert "The images went through lossy compression." in task.limitations


def test_sign_padding_and_each_slices_own_rescale(tmp_path):
    images = series()
    for index, (image, hu) in enumerate(zip(images, VOLUME.voxels, strict=True)):
        slope, intercept, kind, padding = (
            (1, 0, np.int16, -2000) if index % 2 else (0.5, -20000, np.uint16, 65535)
        )
        stored = ((hu - intercept) / slope).astype(kind)
        stored[0, 0] = padding
        image.set_pixel_data(stored, "MONOCHROME2", 16)
        image.RescaleSlope, image.RescaleIntercept = slope, intercept
        image.add_new("PixelPaddingValue", "SS" if index % 2 else "US", padding)
    expected = VOLUME.voxels.copy()
    expected[:, 0, 0] = -1024
    assert np.array_equal(decoded(save(images, tmp_path)).voxels, expected)


def test_uneven_steps_keep_true_positions(tmp_path):
    ramp = np.broadcast_to(np.arange(30, dtype=np.int16)[:, None, None] * 10, (30, 8, 8))
    images = ct_images(Volume(ramp, Grid.of(ramp.shape, STEPS, (0, 0, 0))), SliceThickness=4)
    volume = decoded(save(images[:15] + images[16::2], tmp_path))
    assert np.array_equal(volume.voxels, ramp[:29]) and volume.grid.spacing_mm[0] == 2


@pytest.mark.parametrize("numbered", [True, False])
def test_two_phases_in_one_series_are_not_stacked(tmp_path, numbered):
    first = series()
    second = of_study(
        first,
        scans.volume([]),
        SeriesInstanceUID=first[0].SeriesInstanceUID,
        FrameOfReferenceUID=first[0].FrameOfReferenceUID,
    )
    for number, image in enumerate(first + second, 1):
        image.InstanceNumber, image.AcquisitionNumber = (
            number,
            1 + (number > 16) if numbered else None,
        )
    stacks, _ = gather_stacks(read_headers(save(first + second, tmp_path))[0])
    assert sorted(int(decode(stack).voxels.max()) for stack in stacks) == [-800, 100]
    assert [len(stack.frames) for stack in stacks] == [16, 16]


def test_the_thinnest_axial_series_is_chosen_and_the_rest_explained(tmp_path):
    thick = series(SeriesNumber=2)
    thin = of_study(
        thick, scans.volume(steps=STEPS * (0.5, 1, 1), shape=(30, 48, 56)), SeriesNumber=3
    )
    coronal = of_study(thick, scans.volume(steps=STEPS[:, [1, 0, 2]] * (0.5, 1, 1)), SeriesNumber=4)
    mip = of_study(thick, VOLUME, SeriesNumber=5, ImageType=["DERIVED", "SECONDARY", "MIP"])
    scout = of_study(
        thick,
        VOLUME,
        SeriesNumber=3,
        SeriesInstanceUID=thin[0].SeriesInstanceUID,
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
    )
    task = outcome(thick + thin + coronal + mip + scout[:1], tmp_path)
    assert len(task.analyses[0].stack.frames) == 30
    assert sorted(str(each).partition(": it is")[0] for each in task.passed_over) == [
        "Series 2: Series 3 was analysed instead",
        "Series 3: Its image type is LOCALIZER.",
        "Series 4: Its images are not axial.",
        "Series 5: Its image type is MIP.",
    ]


@pytest.mark.parametrize("trouble", [DECLINE, SEE_PART])
def test_a_series_with_the_whole_organ_beats_a_thinner_one_without(tmp_path, trouble):
    whole = series(SeriesNumber=2)
    other = of_study(
        whole, scans.volume(steps=STEPS * (0.5, 1, 1), request=trouble), SeriesNumber=3
    )
    assert outcome(whole + other, tmp_path).analyses[0].stack.header.SeriesNumber == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"PatientAge": "012Y"}, "under 18"),
        ({"PatientBirthDate": "20100601", "StudyDate": "20280531"}, "under 18"),
        ({"SliceThickness": 8}, "8 mm thick"),
        ({"RescaleType": "MGML"}, "not Hounsfield"),
        ({"ImagePositionPatient": None}, "no valid ImagePositionPatient"),
        ({"PixelSpacing": [0, 0]}, "impossible"),
        ({"PixelSpacing": [900, 900]}, "no patient does"),
        ({"Rows": 60000}, "past the limit"),
        ({"PixelData": b"12"}, "damaged"),
    ],
)
def test_unsuitable_input_says_why(tmp_path, attributes, reason):
    assert reason in outcome(series(**attributes), tmp_path).why_not


def test_an_age_of_zero_from_anonymising_is_not_a_child(tmp_path):
    assert outcome(
        series(PatientAge="000Y", PatientBirthDate="20200101", StudyDate="20200101"), tmp_path
    ).analyses


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd"])
def test_volume_files_keep_their_geometry(tmp_path, suffix):
    volume = scans.volume(steps=STEPS[:, [2, 0, 1]] * (1, -1, 1), shape=(40, 20, 40))
    write_volume(volume, tmp_path / f"ct{suffix}")
    read = read_ct(tmp_path / f"ct{suffix}")
    assert np.array_equal(read.voxels, volume.voxels) and np.allclose(
        read.grid.affine, volume.grid.affine
    )


def test_a_tilted_grid_survives_as_nifti(tmp_path):
    volume = scans.volume(steps=STEPS + np.outer([0, 0.6, 0], [1, 0, 0]))
    write_volume(volume, tmp_path / "ct.nii.gz")
    read = read_ct(tmp_path / "ct.nii.gz")
    assert read.grid.to_lps(np.argwhere(read.voxels > 0)).mean(axis=0) == pytest.approx(
        BALL[0], abs=0.3
    )


def test_a_file_that_is_no_volume(tmp_path):
    (tmp_path / "ct.nii").write_text("hello")
    with pytest.raises(NotAnalysableError, match="not readable NIfTI"):
        read_ct(tmp_path / "ct.nii")
