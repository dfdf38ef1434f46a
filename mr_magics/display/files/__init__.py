"""The file browser and the upload dialog."""
