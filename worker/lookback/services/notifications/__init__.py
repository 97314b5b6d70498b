"""Email notifications: writing them to the outbox and delivering them."""
