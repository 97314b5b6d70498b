"""Audits of files and of stored records: scheduling, execution and verification."""
