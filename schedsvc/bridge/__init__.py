"""Run plugins written for Nova's or Cinder's scheduler. This is imported only if one is configured."""
