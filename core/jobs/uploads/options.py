"""The options of every command that loads a table file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from core.errors import InvalidInput
from core.tables.options import DateOrder, DecimalMark

FILE_FORMATS = "CSV, TSV, XLSX, Parquet, JSON or JSON Lines."

ErrorsOption = Annotated[
    Path | None, Option("--errors", metavar="OUT.csv", help="Write the bad rows here, to fix and load again.")
]
EncodingOption = Annotated[str | None, Option(help="Of a text file that is not UTF-8, such as cp1251.")]
SheetOption = Annotated[str | None, Option(help="The workbook's sheet to read.")]
DecimalMarkOption = Annotated[DecimalMark | None, Option(help="Settles numbers such as 1,234.")]
DateOrderOption = Annotated[DateOrder | None, Option(help="Settles dates such as 01/02/2024.")]
ColumnOption = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=HEADER", help="Fill FIELD from that column; FIELD= leaves it out. Repeatable."),
]
KeyOption = Annotated[
    list[str] | None, Option("--key", metavar="HEADER", help="The column of keys. Repeat it for a key such as AD:CAN.")
]
NullOption = Annotated[
    list[str] | None, Option("--null", metavar="TEXT", help="A cell that means no value, such as N/A. Repeatable.")
]
ClearMissingOption = Annotated[
    bool, Option("--clear-missing", help="Clear the stored values of the fields that the file lacks.")
]
MappingOption = Annotated[str | None, Option("--mapping", metavar="NAME", help="Start from a saved mapping.")]
SaveMappingOption = Annotated[
    str | None, Option("--save-mapping", metavar="NAME", help="Save these options for the next file.")
]


def reject_overwriting_input(file: Path, errors: Path | None) -> None:
    if errors and errors.exists() and file.exists() and errors.samefile(file):
        raise InvalidInput(f"--errors would overwrite {file}, the file being loaded. Give it another name.")
