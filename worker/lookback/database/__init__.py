"""Postgres access: the schema, and queries on records, systems, runs and the email outbox."""
