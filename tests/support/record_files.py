"""The sample records in every supported file format and dialect."""

import csv
import io
import json
import unicodedata
from datetime import datetime

import openpyxl
import pandas as pd

from tests.support.records import (
    NAMES,
    RECORDS,
    ROWS,
    format_csv,
)

CSV = format_csv()
HEADER, BODY = CSV.split("\n", 1)
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def make_rows_with_numbers(amounts, debts):
    return [
        NAMES,
        *([*row[:3], amount, debt, *row[5:]] for row, amount, debt in zip(ROWS, amounts, debts, strict=True)),
    ]


GERMAN = make_rows_with_numbers(["4.765", "210.608", "950", "1.200"], ["-1.139,47", "0,5", "", "25.847,78"])
ENGLISH = make_rows_with_numbers(["4,765", "210,608", "950", "1,200"], ["-1,139.47", "0.5", "", "25,847.78"])
FRENCH = make_rows_with_numbers(
    ["4\u202f765", "210\xa0608", "950", "1 200"], ["\u22121 139,47", "0,5", "", "25 847,78"]
)
LEDGER = make_rows_with_numbers(
    ["$4,765", "$210,608.00", "950 EUR", "1.2e3"], ["(1,139.47)", "50%", "NULL", "25847.78"]
)

TEXTS = {
    "plain": CSV,
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "spaces": format_csv(delimiter=" ", quoting=csv.QUOTE_NONNUMERIC),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "space after comma": format_csv(delimiter="|").replace("St. Gallen, Ost", '"St. Gallen, Ost"').replace("|", ", "),
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no final newline": CSV.rstrip(),
    "title": f"Loans, November\n,,,,,,,\n{CSV}",
    "two-row header": f"Case,,,Money,,Person,,\n{CSV}",
    "separator line": "sep=;\n" + format_csv(delimiter=";"),
    "blank rows": CSV.replace("\n", "\n\n  \n,,,,,,,\n"),
    "units": f"{HEADER}\n,,,EUR,EUR,,years,\n{BODY}",
    "units under every name": f"{HEADER}\n#,yyyy-mm-dd,-,EUR,EUR,canton,0-120,yes/no\n{BODY}",
    "dashes for units": f"{HEADER}\n-,,,-,-,,-,-\n{BODY}",
    "total": CSV + "Total,,,217523,24708.81,,150,\n",
    "SQL client": f"{HEADER}\n{','.join(['----'] * 8)}\n{BODY}\n(4 rows affected)\n\x1a",
    "comment above the header": f"# exported by finance\n{CSV}",
    "joined exports": f"{CSV}\ufeff{CSV}",
    "header in words": f"{HEADER.replace('_', ' ').title().replace(',', ' ,')}\n{BODY}",
    "values in other case": CSV.replace("approved", " APPROVED ").replace("True", "TRUE"),
    "full stop after a value": CSV.replace("approved", "approved.", 1),
    "delimiter ends each line": CSV.replace("\n", ",\n"),
    "delimiter ends the rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing empty cells omitted": CSV.replace(",\n", "\n"),
    "trailing empty cells omitted, and a total": CSV.replace(",\n", "\n") + "Total,,,217523,24708.81\n",
    "trailing empty cells omitted, after a line break in a cell": format_csv(
        [["note", *NAMES], *(["a\nb", *row] for row in ROWS)]
    ).replace(",\n", "\n"),
    "delimiter ends the header": f"{HEADER},\n{BODY}",
    "repeated column that agrees": format_csv([[*row, row[0]] for row in [NAMES, *ROWS]]),
    "repeated column that is unused": format_csv([[*NAMES, "note", "note"], *([*row, 1, 2] for row in ROWS)]),
    "line breaks in a cell": format_csv([[*NAMES, "note"], *([*row, 'a,\n"b"\n\nc'] for row in ROWS)]),
    "NFD accents": unicodedata.normalize("NFD", CSV),
    "NUL padding": CSV.replace("Zürich", "Zürich\0\0"),
    "decimal commas": format_csv(GERMAN, delimiter=";"),
    "thousands commas": format_csv(ENGLISH),
    "thousands spaces": format_csv(FRENCH, delimiter=";"),
    "ledger": format_csv(LEDGER),
    "trailing minus": CSV.replace("-1139.47", "1139.47-"),
    "year first": CSV.replace("2026-11-", "2026/11/"),
    "JSON Lines": JSON_LINES,
    "JSON Lines from Windows": f"\ufeff\n{JSON_LINES}".replace("\n", "\r\n"),
    "JSON Lines with trailing commas": JSON_LINES.replace("}\n", ",}\n"),
    "JSON Lines with an array on a later line": f"{json.dumps(RECORDS[0])}\n{json.dumps(RECORDS[1:])}\n",
    "JSON array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "numbers as text": json.dumps([{k: v and str(v) for k, v in record.items()} for record in RECORDS]),
}


def build_workbook(formats=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
    book.save(data := io.BytesIO())
    return data.getvalue()


CELLS = [NAMES, *([row[0], datetime.fromisoformat(row[1]), *row[2:]] for row in ROWS)]


def build_typed_frame():
    frame = pd.DataFrame(RECORDS)
    times = pd.to_datetime(frame["decided_at"]).dt.as_unit("ns").dt.tz_localize("Europe/Berlin")
    return frame.assign(decided_at=times).astype({"debt": "float32", "region": "category", "age": "UInt8"})
