"""The levels at which two values can agree, and the priors for each level.

A *grade* is a level times GRADES_PER_LEVEL, rounded to one byte. Similarity is continuous, so a grade can lie between
two levels. Stored scores hold grades, so a change to their encoding needs a migration.
"""

from enum import IntEnum

import numpy as np

from ingestion.matching.engine.arrays import BoolArray, FloatArray
from ingestion.matching.engine.fields import ComparisonType

SIMILARITY_BIN_COUNT = 5


class Level(IntEnum):
    # Similarity 0. The next SIMILARITY_BIN_COUNT levels rise to similarity 1.
    DIFFERENT = 0
    # The start of the same scale, for texts that each have a number which the other lacks: 16 A and 25 A.
    CONFLICTING = SIMILARITY_BIN_COUNT + 1
    # Texts that are equal except for such numbers.
    VARIANT = 2 * (SIMILARITY_BIN_COUNT + 1)
    # One value occurs as a token anywhere in the other record.
    CONTAINED = VARIANT + 1
    TYPO = CONTAINED + 1
    EQUAL = TYPO + 1


LEVEL_COUNT = Level.EQUAL + 1
# The only similarity level that codes use: two edits, or a few insertions.
CLOSE_CODE_LEVEL = 3
GRADES_PER_LEVEL = 12
MISSING_GRADE = 255
_LEVEL_BY_GRADE = np.arange(256) / GRADES_PER_LEVEL
# Row `grade` interpolates linearly between levels. The row of MISSING_GRADE is zero, so a missing value has no weight.
GRADE_TO_LEVELS: FloatArray = (1 - np.abs(_LEVEL_BY_GRADE[:, None] - np.arange(LEVEL_COUNT))).clip(0).astype(np.float32)


def _build_level_table(similarity_bins: list[float], conflicting_bins: list[float], *named_levels: float) -> FloatArray:
    """Missing bins are 0. `named_levels` has the values from Level.VARIANT to Level.EQUAL."""
    scales = [
        np.pad(np.array(bins, float), (0, SIMILARITY_BIN_COUNT + 1 - len(bins)))
        for bins in (similarity_bins, conflicting_bins)
    ]
    return np.concatenate([*scales, named_levels])


# Each level as a fraction of full agreement. This selects the seed matches for training, and is not itself trained.
HEURISTIC_SIMILARITY = {
    ComparisonType.TEXT: _build_level_table([0, 0.1, 0.3, 0.55, 0.8, 1], [0, 0, 0.1, 0.2, 0.3, 0.4], 0.2, 0.6, 0.85, 1),
    ComparisonType.CODE: _build_level_table([0, 0, 0, 0.25], [], 0, 0.9, 0.4, 1),
    ComparisonType.NUMBER: _build_level_table([0, 0.1, 0.3, 0.5, 0.6], [], 0, 0, 0, 1),
    ComparisonType.CATEGORY: _build_level_table([], [], 0, 0, 0, 1),
}
# The weight of a field in the heuristic similarity. Codes are designed to identify a record, and amounts are not.
HEURISTIC_FIELD_WEIGHT = {
    ComparisonType.TEXT: 1.0,
    ComparisonType.CODE: 2.0,
    ComparisonType.NUMBER: 0.5,
    ComparisonType.CATEGORY: 1.0,
}
# The prior percentage of true matches at each level. It dominates only where there are few matches to train on.
PRIOR_MATCH_PERCENTAGES = {
    ComparisonType.TEXT: _build_level_table([3, 3, 5, 8, 10, 8], [0.3, 0.3, 0.5, 0.5, 0.5, 0.5], 0.5, 5, 8, 48),
    ComparisonType.CODE: _build_level_table([3, 0, 0, 2], [], 0, 5, 3, 87),
    ComparisonType.NUMBER: _build_level_table([5, 5, 10, 10, 5], [], 0, 0, 0, 65),
    ComparisonType.CATEGORY: _build_level_table([7], [], 0, 0, 0, 93),
}
# By grade, whether two values are similar except in their identifying part, as two variants of a product are.
IS_NEAR_MISS: dict[ComparisonType, BoolArray] = {
    ComparisonType.TEXT: (_LEVEL_BY_GRADE >= Level.CONFLICTING + SIMILARITY_BIN_COUNT / 3)
    & (_LEVEL_BY_GRADE < Level.CONTAINED),
    ComparisonType.CODE: np.isin(_LEVEL_BY_GRADE, [CLOSE_CODE_LEVEL, Level.TYPO]),
    ComparisonType.NUMBER: np.zeros(256, bool),
    ComparisonType.CATEGORY: np.zeros(256, bool),
}


def describe_grade(grade: int, comparison_type: ComparisonType) -> str:
    """Return the text that the review page and the API show for `grade`."""
    descriptions = {
        Level.VARIANT: "the same words, with other numbers",
        Level.CONTAINED: "found in another field or a longer value",
        Level.TYPO: "a typo apart",
        Level.EQUAL: "equal",
    }
    if grade > Level.EQUAL * GRADES_PER_LEVEL:
        return "missing"
    if grade >= Level.VARIANT * GRADES_PER_LEVEL:
        return descriptions[Level(grade // GRADES_PER_LEVEL)]
    is_conflict, similarity_bin = divmod(grade / GRADES_PER_LEVEL, Level.CONFLICTING)
    if comparison_type is not ComparisonType.TEXT:
        return "close" if similarity_bin >= 2 else "different"
    description = f"{similarity_bin / SIMILARITY_BIN_COUNT:.0%} alike" if similarity_bin else "different"
    return f"{description}, with other numbers" if is_conflict and similarity_bin else description
