"""The measures of the comparative file review. See docs/file-review.md."""
