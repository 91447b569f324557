"""Real scanners' files, each with the outcome that it must end in."""

import numpy as np
import pytest

from cadnode.analysis.anatomy.finder import find_lungs
from cadnode.domain.rules import SeriesRules
from cadnode.errors import NotAnalysableError
from cadnode.imaging.frames import read_headers
from cadnode.imaging.pixels import decode
from cadnode.imaging.ranking import gather_stacks, rank_stacks
from cadnode.pipeline.run import files_in

pytestmark = pytest.mark.filterwarnings("ignore")
WHOLE, PARTIAL = "whole lungs", "partial lungs"
OUTCOMES = {
    "ABD_LYMPH_001_one_slice": "at least 10",
    "HCC-TACE-Seg_HCC_009_t0_s103": PARTIAL,
    "HCC-TACE-Seg_HCC_009_t1_s107": PARTIAL,
    "HCC-TACE-Seg_HCC_015_s103": PARTIAL,
    **{f"LIDC-IDRI-{number:04}": WHOLE for number in range(1, 11)},
    "LIDC-IDRI-0023": PARTIAL,
    "Lung-PET-CT-Dx_A0002": "8 mm thick",
    "NSCLC-Radiogenomics_R01-001": WHOLE,
    "SPIE-AAPM_LUNGx-CT004": WHOLE,
    "TCGA-LIHC_BC-A3KF": PARTIAL,
    "dicom2nifti_gantrytilting": "at least 10",
    "dicom2nifti_notavolume": "at least 10",
    "dicom2nifti_sliceincrement_001": "at least 10",
    "dicom2nifti_sliceincrement_002": "at least 10",
    "enhanced_ct_2_frames": "not Hounsfield",
    "exam_summary_Philips_phantom": "not CT",
    "j2k_truncated_stream_phantom": "at least 10",
    "localizer_Philips_phantom": "LOCALIZER",
    "tilt_minus18_Philips_phantom": "No lungs",
    "transfer_syntaxes_one_chest_slice": "at least 10",
    "vr_UN_j2k_Pancreas-CT_slice": "at least 10",
}


def stacks_in(path):
    return gather_stacks(read_headers(files_in(path))[0])


@pytest.mark.parametrize(("name", "expected"), OUTCOMES.items())
def test_outcome(ct_data, name, expected):
    stacks, unusable = stacks_in(ct_data / "dicom" / name)
    ranked, unsuitable = rank_stacks(stacks, SeriesRules())
    try:
        outcome = (
            (PARTIAL if find_lungs(decode(ranked[0])).cut_off else WHOLE)
            if ranked
            else str([*unsuitable, *unusable][0])
        )
    except NotAnalysableError as error:
        outcome = str(error)
    assert expected in outcome


def test_every_transfer_syntax_of_one_slice(ct_data):
    decoded, refused = {}, []
    for path in files_in(ct_data / "dicom" / "transfer_syntaxes_one_chest_slice"):
        (stack,), _ = stacks_in(path)
        try:
            decoded[path] = (
                stack.header.file_meta.TransferSyntaxUID,
                stack.lossy,
                decode(stack).voxels,
            )
        except NotAnalysableError:
            refused.append(stack.header.file_meta.TransferSyntaxUID)
    assert sorted(refused) == ["1.2.840.10008.1.2.4.53", "1.2.840.10008.1.2.4.55"]
    plain = next(hu for syntax, _, hu in decoded.values() if not syntax.is_compressed)
    for syntax, lossy, hu in decoded.values():
        assert np.abs(hu - plain).mean() <= (40 if lossy else 0), syntax.name


@pytest.mark.parametrize("name", ["vr_UN_j2k_Pancreas-CT_slice", "ABD_LYMPH_001_one_slice"])
def test_odd_slices_decode_to_hounsfield_units(ct_data, name):
    (stack,), _ = stacks_in(ct_data / "dicom" / name)
    hu = decode(stack).voxels
    assert np.median(hu[hu < -500]) < -950 and abs(np.median(hu[hu > -500])) < 120


def test_gantry_tilt_is_read_from_the_positions(ct_data):
    (stack,), _ = stacks_in(ct_data / "dicom" / "tilt_minus18_Philips_phantom")
    step = stack.grid.steps_lps[:, 0]
    assert np.degrees(np.arccos(step @ stack.normal / np.linalg.norm(step))) == pytest.approx(
        18, abs=0.6
    )
