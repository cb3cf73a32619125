"""Judging a defense: whether its gradient can be trusted, what it alters, and whether it helps."""
