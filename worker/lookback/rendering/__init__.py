"""Rendering of a result: typed views, and the HTML, PDF and email that templates make from them."""
