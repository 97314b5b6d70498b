"""Checks turn statistics and samples into raw measures. They see no limits, set no status and suppress nothing."""
