"""Video files through PyAV, which is imported on use: flight with a live camera does not need it."""
