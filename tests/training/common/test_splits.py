"""Folds by patient."""

from cadnode.training.common.splits import deal_folds


def test_folds_are_even_whatever_the_order_and_share_out_those_who_go_first():
    patients = [f"P{number}" for number in range(9)]
    folds = deal_folds(patients * 2, 3, first=patients[:3])
    assert folds == deal_folds(reversed(patients), 3, first=patients[:3])
    assert sorted(folds.values()) == sorted(3 * [0, 1, 2])
    assert {folds[patient] for patient in patients[:3]} == {0, 1, 2}
