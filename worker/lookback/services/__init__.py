"""The use cases that commands and tasks call. They connect Postgres, Redis and SMTP to the audit pipeline."""
