"""Column names and markers that every format shares. A name that starts with `#` cannot be a field's."""

from enum import StrEnum

ROW = "#row"
# Why the row must not be loaded, or null.
PROBLEM = "#problem"
# The titles of the columns that PROBLEM is about.
ERROR_COLUMN = "#error_column"
# A list of the cells that a row has beyond the header.
EXTRA_CELLS = "#extra_cells"
KEY = "#key"
# A hash of the row's parsed values.
DIGEST = "#digest"
OUTCOME = "#outcome"
# The suffix of the column that holds a field's stored value.
STORED = "#stored"

# The last columns of an errors file.
ERRORS_FILE_COLUMNS = ("error_row", "error_column", "error_reason")
# In an update or an errors file, a cell that leaves the stored value as it is.
NOT_GIVEN = "(unchanged)"

# Unicode non-characters. The first replaces what PostgreSQL cannot store, such as NUL. The second precedes a decimal
# that the format stores as a number, whose point does not depend on the file's decimal mark.
UNSTORABLE = "\uffff"
NATIVE_NUMBER = "\ufffe"

# These bound a batch's memory, however few bytes its rows take in the file.
BATCH_CELLS = 1_000_000
BATCH_ROWS = 100_000
BATCH_TEXT_BYTES = 8 * 2**20


class Marker(StrEnum):
    """The prefix of a cell with no usable value. It is written to the errors file, so an unfixed cell fails again."""

    ROUNDED = "#ROUNDED!"
    FORMULA = "#FORMULA!"
    TIME = "#TIME!"
    NOT_TEXT = "#NOT_TEXT!"
    OBJECT = "#OBJECT!"
    MISSING = "#MISSING!"
    UNPARSED = "#UNPARSED!"


class Outcome(StrEnum):
    """What a load does with a row. Only the first three count as `ok`."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    REJECTED = "rejected"


def get_cell_column(index: int) -> str:
    """Return the name of the frame column that holds the file's column `index`."""
    return f"#cell {index}"
