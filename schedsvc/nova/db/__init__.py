"""Nova's API and cell databases."""
