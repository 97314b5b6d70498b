"""The scores of the audited decisions, logged and recomputed, and what follows from them."""
