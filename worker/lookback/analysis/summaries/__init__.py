"""The statistics of a period that a later audit reads in place of its records."""
