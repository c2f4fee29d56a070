"""Pictures, pages and models to take elsewhere."""
