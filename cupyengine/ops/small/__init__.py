"""The operations that a config chooses under `ops`."""
