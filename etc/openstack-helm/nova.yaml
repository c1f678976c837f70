# Add to the nova chart's values. Build the image with etc/container/Containerfile, from the one that it replaces.
images:
  tags:
    nova_scheduler: registry.example.org/nova-schedsvc:2026.1
conf:
  nova:
    schedsvc:
      # First shadow, then schedsvc to switch, or stock to go back.
      launch: shadow
      shadow_file: /tmp/schedsvc-shadow.jsonl
      # launch_console_port: 9475
