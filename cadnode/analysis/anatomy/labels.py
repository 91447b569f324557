"""The numbers in the anatomy's label volumes, and the classes that its networks tell apart."""

from enum import IntEnum


class Structure(IntEnum):
    """The labels of `Anatomy.structures`. The mediastinum network's classes come first."""

    NONE = 0
    AORTA = 1
    ARCH_BRANCH = 2
    # The superior vena cava, and the brachiocephalic, jugular and azygos veins.
    SYSTEMIC_VEIN = 3
    INFERIOR_VENA_CAVA = 4
    PULMONARY_ARTERY = 5
    HEART = 6
    OESOPHAGUS = 7
    # Soft tissue that should not be there: an enlarged lymph node, or a mass like one.
    NODE = 8
    TRACHEA = 9
    RIGHT_BRONCHUS = 10
    LEFT_BRONCHUS = 11
    LIVER = 12
    SPLEEN = 13
    KIDNEY = 14
    # With the stomach.
    BOWEL = 15

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


class Organ(IntEnum):
    """The survey network's classes."""

    NONE = 0
    LEFT_LUNG = 1
    RIGHT_LUNG = 2
    # Any of the structures that the mediastinum network names.
    CENTRAL = 3
    LIVER = 4
    SPLEEN = 5
    KIDNEY = 6
    BOWEL = 7


class Part(IntEnum):
    """The lobe network's classes, for either lung."""

    OUTSIDE = 0
    UPPER = 1
    MIDDLE = 2
    LOWER = 3


CENTRAL = tuple(each for each in Structure if Structure.NONE < each < Structure.LIVER)
ABDOMINAL = {Organ[each.name]: each for each in Structure if each >= Structure.LIVER}
VESSELS_AND_HEART = tuple(each for each in CENTRAL if each <= Structure.HEART)
AIRWAYS = (Structure.TRACHEA, Structure.RIGHT_BRONCHUS, Structure.LEFT_BRONCHUS)
