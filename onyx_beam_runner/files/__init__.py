"""Reading files, and the steps of a file sink: prepare, write, check and publish."""
