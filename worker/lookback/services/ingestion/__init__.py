"""Ingestion: pushing records to Redis, storing them in Postgres, and listing and reindexing rejects."""
