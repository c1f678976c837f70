# Add to the cinder chart's values. Build the image with etc/container/Containerfile, from the one that it replaces.
images:
  tags:
    cinder_scheduler: registry.example.org/cinder-schedsvc:2026.1
conf:
  cinder:
    schedsvc:
      # First shadow, then schedsvc to switch, or stock to go back.
      launch: shadow
      shadow_file: /tmp/schedsvc-shadow.jsonl
      # launch_console_port: 9476
