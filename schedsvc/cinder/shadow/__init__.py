"""What `--shadow` needs to know about cinder-scheduler."""
