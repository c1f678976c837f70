"""Run a site's own Nova and Cinder plugins. Nothing here is imported unless one is configured."""
