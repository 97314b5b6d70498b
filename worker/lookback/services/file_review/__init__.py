"""The comparative file review: matched pairs and overrides, as a workbook or a CSV file."""
