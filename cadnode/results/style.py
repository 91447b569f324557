"""Each finding's colour, the same in every object."""

# Bright on lung and on soft tissue, and distinct under the common kinds of colour blindness.
PALETTE = (
    (255, 194, 10),
    (86, 180, 233),
    (0, 204, 150),
    (255, 120, 70),
    (230, 140, 200),
    (240, 228, 66),
)


def colour(number: int) -> tuple[int, int, int]:
    return PALETTE[(number - 1) % len(PALETTE)]
