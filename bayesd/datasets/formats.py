"""Tells a file's format by its first bytes."""

import re

from bayesd.datasets.schema import READABLE_FORMATS, FileFormat, refuse

ARROW_FILE, ARROW_STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"
# A heading could begin with the letters of a signature, so most of these include a byte that text does not have.
_SIGNATURES = {
    FileFormat.XLSX: rb"PK\x03\x04",
    FileFormat.PARQUET: rb"PAR1[\x00-\x08\x10-\x1f]",
    FileFormat.ARROW: re.escape(ARROW_FILE) + b"|" + ARROW_STREAM,
}
_OTHER_FORMATS = {
    "an old xls workbook, or has a password": rb"\xd0\xcf\x11\xe0",
    "an OpenDocument spreadsheet": rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis",
    "an SPSS file": rb"\$FL[23]@\(#\)",
    "a Stata file": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an R data file": rb"RD[ABX][23]\n|X\n\0\0\0|A\n[23]\n\d{6}\n\d{6}\n",
    "compressed, as R's rds and RData files also are": rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "in version 1 of Feather": rb"FEA1\0",
    "an encrypted Parquet file": rb"PARE.*PARE\Z",
    "a PDF document": rb"%PDF-\d",
}


def format_of(content: bytes, requested: FileFormat | None) -> FileFormat:
    if content.startswith(b"--") and b"content-disposition: form-data" in content[:300].lower():
        refuse("The body is a form. Send the file as the body itself, as `curl --data-binary @FILE` does.")
    for description, signature in _OTHER_FORMATS.items():
        if re.match(signature, content, re.DOTALL):
            refuse(f"The file is {description}. {READABLE_FORMATS}")
    found = (name for name, signature in _SIGNATURES.items() if re.match(signature, content))
    return requested or next(found, FileFormat.CSV)
