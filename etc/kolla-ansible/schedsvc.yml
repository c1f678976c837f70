# Copy to /etc/kolla/globals.d/. Build each image with etc/container/Containerfile, from the image that it
# replaces and under the same tag.
nova_scheduler_image: registry.example.org/kolla/nova-scheduler-schedsvc
cinder_scheduler_image: registry.example.org/kolla/cinder-scheduler-schedsvc
