"""Reading, parsing and validation of records: from JSON messages and files to a typed frame of decisions."""
