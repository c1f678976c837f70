"""What `--shadow` needs to know about nova-scheduler."""
