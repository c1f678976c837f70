"""What a site might have written against Nova's and Cinder's classes. It knows nothing of schedsvc."""
