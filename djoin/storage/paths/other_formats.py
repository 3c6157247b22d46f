"""The advice for files that djoin doesn't read, but is often given."""

from djoin.errors import InputError
from djoin.messages import Message, Phrase, Python

_SPREADSHEET_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

JSON_ARRAY_REMEDIES = (
    # Left to itself, pandas would make a number of "007".
    Phrase("read it with {}", Python("pandas.read_json(path, dtype=False)")),
    "convert it to JSON Lines with jq -c '.[]'",
)


def is_spreadsheet(path: str) -> bool:
    return path.lower().endswith(_SPREADSHEET_ENDINGS)


def spreadsheet_error(path: str) -> InputError:
    cause = f"{path} is a spreadsheet, which djoin doesn't read."
    return InputError(Message(cause, "read it with pandas.read_excel", "save it as CSV"))
