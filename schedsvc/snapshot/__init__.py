"""A cloud as a file holds it, and sandboxes in which to decide requests offline."""
