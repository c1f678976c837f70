"""Work out capacity, and plan migrations, on a snapshot. Nothing here does I/O."""
