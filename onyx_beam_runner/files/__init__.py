"""Reading text files, and the steps of a file sink: prepare, write and publish."""
