"""What a sweep searches, and which stage runs next."""
