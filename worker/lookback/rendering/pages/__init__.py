"""The views of the pages that do not belong to one check."""
