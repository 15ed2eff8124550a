"""Choosing among models, and checking one for misspecification and influential rows."""
